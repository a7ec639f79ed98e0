"""The Celery app. Its one task answers a bell by claiming a job from the ledger."""

from celery import Celery, signals

from tensormill_shared.formats import Role
from tensormill_shared.ledger import bell
from tensormill_shared.ledger.connection import SOCKET_OPTIONS
from tensormill_shared.logs import start_logging
from tensormill_shared.settings import Settings
from tensormill_workers.node.node import Node


def run_worker(role: Role, concurrency: int | None, settings: Settings) -> None:
    start_logging()
    app = Celery("tensormill", broker=settings.redis_url)
    app.conf.update(
        # The ledger recovers lost work. Celery's own means repeat jobs, or wait for an hour.
        task_acks_late=False,
        task_ignore_result=True,
        task_default_queue=bell.queue_name(role.value),
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        broker_transport_options={"ack_emulation": False, **SOCKET_OPTIONS},
    )
    with Node(role, concurrency, settings) as node:

        def work() -> None:
            node.take_job()

        app.task(name=bell.TASK)(work)
        signals.setup_logging.connect(lambda **_: None, weak=False)
        signals.worker_shutting_down.connect(lambda **_: node.wind_down(), weak=False)
        # Threads are enough: each only watches a child process that does the work.
        app.Worker(
            pool_cls="threads",
            concurrency=node.concurrency,
            quiet=True,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        ).start()
