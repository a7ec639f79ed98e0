"""A worker: it claims jobs, keeps their leases, and answers for them in the ledger."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import LifoQueue
from typing import TypeVar
from uuid import uuid4

from msgspec.structs import replace
from redis import RedisError

from tensormill_shared.catalog import Catalog
from tensormill_shared.errors import TensormillError, unexpected
from tensormill_shared.formats import Role
from tensormill_shared.ledger import Attempt, Ledger
from tensormill_shared.ledger.connection import connect
from tensormill_shared.ledger.roster import Roster
from tensormill_shared.settings import Settings
from tensormill_shared.status import Worker
from tensormill_shared.store import open_store
from tensormill_workers import machine
from tensormill_workers.jobs.context import Forward, Outcome, Split
from tensormill_workers.node.child import Brief, Child
from tensormill_workers.node.messages import Emitted, Progress, Task
from tensormill_workers.node.publish import publish
from tensormill_workers.node.slot import Interrupted, Slot
from tensormill_workers.node.workspace import workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
_THREADS_PER_JOB = 4
_RENEWALS_PER_LEASE = 5


class Node:
    def __init__(self, role: Role, concurrency: int | None, settings: Settings) -> None:
        threads = settings.threads or machine.cores()
        usual = 1 if role is Role.CONVERT else max(1, threads // _THREADS_PER_JOB)
        self.concurrency = concurrency or usual
        self._settings = settings
        redis = connect(settings.redis_url)
        self._ledger, self._roster = Ledger(redis, settings), Roster(redis)
        self._catalog = Catalog(open_store(settings))
        host = socket.gethostname()
        self._me = Worker(
            id=f"{role.value}-{host}-{uuid4().hex[:6]}",
            role=role,
            host=host,
            pid=os.getpid(),
            threads=threads,
            started=time.time(),
        )
        self._slots: LifoQueue[Slot] = LifoQueue()
        self._held: dict[Attempt, threading.Event] = {}
        """Each running attempt, and an event that is set when the ledger refuses it."""
        self._hand_over_at: float | None = None
        self._closed = threading.Event()
        self._cleanup = ExitStack()

    def __enter__(self) -> "Node":
        self._workspace = self._cleanup.enter_context(workspace(self._me.id))
        self._brief = Brief(self._settings, self._me.role, self._me.id, self._me.threads)
        share = replace(self._brief, threads=max(1, self._me.threads // self.concurrency))
        memory = self._settings.job_memory_bytes or machine.memory_bytes() * 9 // 10
        for _ in range(self.concurrency):
            slot = Slot(share, self._workspace, memory)
            self._cleanup.callback(slot.close)
            self._slots.put(slot)
        heart = threading.Thread(target=self._beat, daemon=True)
        heart.start()
        self._cleanup.callback(heart.join)
        log.info("%s runs %d jobs at a time", self._me.id, self.concurrency)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._cleanup.close()

    def wind_down(self) -> None:
        """Take no more jobs, and hand over any that outlast the grace period."""
        self._hand_over_at = time.monotonic() + self._settings.stop_grace_seconds

    def take_job(self) -> None:
        slot, token = self._slots.get(), uuid4().hex
        try:
            slot.wait_until_warm(self._stopping)
            if self._stopping():
                return
            queue = self._me.role.value
            if attempt := self._insist(lambda: self._ledger.claim(queue, self._me.id, token)):
                self._see_through(attempt, slot)
        except Interrupted:
            pass
        except TensormillError as error:
            log.error("The job process cannot start: %s", error)
        finally:
            self._slots.put(slot)

    def _see_through(self, attempt: Attempt, slot: Slot) -> None:
        refused = self._held[attempt] = threading.Event()

        def report(news: Progress | Emitted) -> None:
            with suppress(RedisError):
                if isinstance(news, Emitted):
                    held = self._ledger.emit(attempt, news.start, news.pieces, news.fraction)
                else:
                    held = self._ledger.report(attempt, news.fraction, news.message)
                if not held:
                    refused.set()

        try:
            task = Task(
                attempt.job, attempt.submission, attempt.carried, attempt.part, attempt.parts
            )
            self._conclude(
                attempt, slot.run(task, report, lambda: refused.is_set() or self._late())
            )
        except Interrupted:
            log.info("%s was interrupted", attempt.id)
            self._insist(lambda: self._ledger.hand_over(attempt))
        except Exception as error:
            failure = unexpected(error)
            log.warning("%s failed: %r", attempt.id, str(failure), exc_info=failure is not error)
            self._insist(lambda: self._ledger.fail(attempt, failure))
        finally:
            del self._held[attempt]

    def _conclude(self, attempt: Attempt, outcome: Outcome) -> None:
        if isinstance(outcome, Split):
            self._insist(lambda: self._ledger.split(attempt, outcome.parts))
        elif isinstance(outcome, Forward):
            self._insist(lambda: self._ledger.forward(attempt, outcome.role.value, outcome.carried))
        elif attempt.part is not None:
            self._insist(lambda: self._ledger.succeed(attempt, None))
        elif self._insist(lambda: self._ledger.seal(attempt)):
            result = publish(self._catalog, attempt, outcome)
            if result.name:
                self._insist(self._ledger.announce_models_changed)
            self._insist(lambda: self._ledger.succeed(attempt, result))
            log.info("%s succeeded", attempt.id)

    def _insist(self, change: Callable[[], T]) -> T:
        """Repeat a ledger call through a Redis outage, so that finished work is not lost."""
        while True:
            try:
                return change()
            except RedisError as error:
                log.warning("Redis failed: %s", error)
                if self._closed.wait(0.5) or self._late():
                    raise Interrupted from error

    def _stopping(self) -> bool:
        return self._hand_over_at is not None

    def _late(self) -> bool:
        return self._hand_over_at is not None and time.monotonic() > self._hand_over_at

    def _beat(self) -> None:
        lease = self._settings.lease_seconds
        online = None
        while not self._closed.is_set():
            try:
                held = self._held.copy()
                for attempt, refused in held.items():
                    if not self._ledger.renew(attempt):
                        refused.set()
                self._roster.check_in(replace(self._me, jobs=tuple(a.job for a in held)), lease)
                online = self._keep_online(online)
            except (RedisError, OSError) as error:
                log.warning("A heartbeat failed: %s", error)
            self._closed.wait(lease / _RENEWALS_PER_LEASE)
        if online:
            online.kill()
        with suppress(RedisError):
            self._roster.check_out(self._me)

    def _keep_online(self, online: Child | None) -> Child:
        if online and online.alive:
            return online
        if online:
            log.warning("The process for online calls %s; starting another", online.fate())
            online.kill()
        return Child("tensormill_workers.online.process", self._brief, self._workspace)
