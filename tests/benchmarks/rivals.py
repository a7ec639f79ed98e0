"""Starts the peers, from an environment of their own."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fleet import Processes, eventually, free_port
from tensormill.local import programs

PEERS = Path(__file__).with_name("peers")


@cache
def tools():
    folder, uv = Path(__file__).parents[2] / ".bench", Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
    same = [f"{name}=={version(name)}" for name in ("onnxruntime", "celery", "pillow")]
    install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", folder / "bin" / "python"]
    subprocess.run([*install, "-r", PEERS / "requirements.txt", *same], check=True)
    return folder / "bin"


@contextmanager
def serving(peer, model, work, workers, threads, batch=1):
    """Yield the peer's address for predictions, and its Redis if it has one."""
    port, redis_port, bin_ = free_port(), free_port(), tools()
    settings = {
        "MODEL": model,
        "PORT": port,
        "WORKERS": workers,
        "THREADS": threads,
        "BATCH": batch,
    }
    environment = os.environ | {key: str(value) for key, value in settings.items()}
    environment |= {
        "REDIS": f"redis://127.0.0.1:{redis_port}",
        "BENTOML_DO_NOT_TRACK": "True",
        "BENTOML_HOME": str(work),
        "C_FORCE_ROOT": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    local = ("--host", "127.0.0.1", "--port", port)
    mosec = ("--address", "127.0.0.1", "--port", port, "--log-level", "error", "--timeout", 30_000)
    quiet = ("-l", "error", "--without-mingle", "--without-gossip", "--without-heartbeat")
    commands = {
        "Mosec": [[bin_ / "python", "mosec_server.py", *mosec]],
        "LitServe": [[bin_ / "python", "litserve_server.py"]],
        "BentoML": [[bin_ / "bentoml", "serve", "bento_server:Inference", *local]],
        "Textbook": [
            [programs.redis_server(), "--bind", "127.0.0.1", "--port", redis_port, "--save", ""],
            [bin_ / "celery", "-A", "textbook:queue", "worker", "-c", workers, *quiet],
            [bin_ / "uvicorn", "textbook:app", *local, "--no-access-log"],
        ],
    }
    with Processes(work) as processes:
        for command in commands[peer]:
            processes.start(peer, command, environment, cwd=PEERS)
        eventually(
            lambda: socket.create_connection(("127.0.0.1", port)).close() or 1, 60, [OSError]
        )
        route = "inference" if peer == "Mosec" else "predict"
        yield f"http://127.0.0.1:{port}/{route}", environment["REDIS"]
