"""Commands that run or report on the system itself."""

import os
import sys

import click

from tensormill.cli import common


@click.command()
@common.json_option
def up() -> None:
    """Start the stack on this machine, and keep it running until `down`."""
    from tensormill.local import control

    url = control.ensure(stay=True).url
    common.show({"url": url}, lambda: f"Tensormill is up at {url}. `tensormill env` has its token.")


@click.command()
@common.json_option
def down() -> None:
    """Stop the stack on this machine. Models stay, and unfinished jobs resume at its next start."""
    from tensormill.local import control

    stopped = control.stop()
    common.show({"stopped": stopped}, lambda: "Stopped." if stopped else "It was not running.")


@click.command()
@common.json_option
def env() -> None:
    """Print the address and token in use, for other tools."""
    import shlex

    session = common.connect().session
    values = {"TENSORMILL_URL": session.url, "TENSORMILL_TOKEN": session.token}
    common.show(values, lambda: "\n".join(f"{k}={shlex.quote(v)}" for k, v in values.items()))


@click.command()
@common.json_option
def status() -> None:
    """Show the server's queues and workers. It starts nothing."""
    from msgspec import to_builtins

    from tensormill.local import control
    from tensormill_shared.errors import NoWorker, Unavailable

    if not os.environ.get("TENSORMILL_URL") and control.running() is None:
        raise Unavailable("Tensormill is not running on this machine.", "Run `tensormill up`.")
    mill = common.connect()
    found = mill.status()
    rows = [
        (q.name, q.open, q.workers, "" if q.workers else NoWorker.on(q.name).remedy)
        for q in found.queues
    ]
    common.show(
        {"url": mill.session.url} | to_builtins(found),
        lambda: (
            f"Tensormill {found.version} at {mill.session.url}\n"
            + common.table(("QUEUE", "UNFINISHED", "WORKERS", ""), rows)
        ),
    )


@click.command()
@click.argument("verb", required=False, type=click.Choice(["list"]), expose_value=False)
@common.json_option
def workers() -> None:
    """List the live workers."""
    listed = common.connect().workers()
    rows = ((w.id, w.role.value, w.host, w.pid, w.threads, " ".join(w.jobs)) for w in listed)
    headers = ("WORKER", "ROLE", "HOST", "PID", "THREADS", "JOBS")
    common.show(listed, lambda: common.table(headers, rows))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
def serve(host: str, port: int) -> None:
    """Run the API alone, with the settings in the environment."""
    import socket

    from tensormill_shared import extras
    from tensormill_shared.settings import Settings

    extras.require("server", "The API")
    from tensormill.server import app

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    settings = Settings.from_env()
    app.serve(settings, socket.create_server((host, port), family=family, backlog=2048))


@click.command()
@click.option("--role", required=True, type=click.Choice(["convert", "cpu"], case_sensitive=False))
@click.option("--concurrency", type=click.IntRange(1), help="How many jobs to run at a time.")
def worker(role: str, concurrency: int | None) -> None:
    """Run a worker. With no TENSORMILL_REDIS_URL it joins the stack on this machine."""
    from tensormill.local import control
    from tensormill_shared import extras

    extras.require(role, f"A {role} worker")
    if not os.environ.get("TENSORMILL_REDIS_URL") and (state := control.running()):
        os.environ.update(state.environment)
    command = [sys.executable, "-m", "tensormill_workers", role]
    os.execv(sys.executable, [*command, *([str(concurrency)] if concurrency else [])])


COMMANDS = [up, down, env, status, workers, serve, worker]
