"""Starts, finds and stops the local stack."""

import subprocess
import sys
import threading
import time
from pathlib import Path

from tensormill.local.state import StackState, wait_until_gone
from tensormill_shared import extras
from tensormill_shared.errors import Unavailable
from tensormill_shared.settings import home

_START_SECONDS = 300
STAY = "stay"
"""While this file is in the home folder, the stack does not stop when idle."""


def running() -> StackState | None:
    state = StackState.load(home())
    return state if state and state.running else None


def ensure(stay: bool = False) -> StackState:
    """Return the running stack, after starting it if there is none."""
    if (state := running()) is None:
        extras.require("all", "The local stack", ", or set TENSORMILL_URL to use a server")
        from filelock import FileLock

        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(home() / "start.lock"):
            state = running() or _start(home(), stay)
    if stay:
        (home() / STAY).touch()
    return state


def stop() -> bool:
    """Stop every process of the stack, and say whether it was running."""
    if (state := StackState.load(home())) is None:
        return False
    if supervisor := state.supervisor.find():
        supervisor.terminate()
        if not wait_until_gone(state.supervisor, 30):
            supervisor.kill()
    (StackState.load(home()) or state).kill_leftovers()
    return supervisor is not None


def _start(folder: Path, stay: bool) -> StackState:
    (folder / STAY).unlink(missing_ok=True)
    (log := folder / "logs" / "stack.log").parent.mkdir(exist_ok=True)
    with log.open("wb") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-m", "tensormill.local.supervisor", str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            start_new_session=True,
        )
    threading.Thread(target=supervisor.wait, daemon=True).start()
    deadline = time.monotonic() + _START_SECONDS
    while (state := running()) is None:
        if supervisor.returncode is not None or time.monotonic() > deadline:
            supervisor.terminate()
            reason = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Unavailable(f"The local stack did not start. {reason}", f"See {log.parent}.")
        time.sleep(0.02)
    until = "`tensormill down` stops it" if stay else "it stops when idle"
    print(f"Started Tensormill on this machine at {state.url}; {until}.", file=sys.stderr)
    return state
