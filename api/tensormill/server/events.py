"""Wakes the requests that wait on a job, from one subscription to the ledger's events."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from redis import RedisError
from redis.asyncio import Redis

from tensormill_shared.ledger import EVENTS, MODELS_CHANGED

log = logging.getLogger(__name__)


async def subscribe(redis: Redis, channel: str, handle: Callable[[bytes | None], None]) -> None:
    """Pass on each message for ever, and `None` on each connection: some may have been missed."""
    while True:
        try:
            async with redis.pubsub() as subscription:
                await subscription.subscribe(channel)
                while True:
                    if message := await subscription.get_message(timeout=5):
                        handle(message["data"] if message["type"] == "message" else None)
        except RedisError as error:
            log.warning("Redis failed: %s", error)
            await asyncio.sleep(0.5)


class Events:
    def __init__(self, redis: Redis, on_models_changed: Callable[[], None]) -> None:
        self._redis = redis
        self._on_models_changed = on_models_changed
        self._watchers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    async def listen(self) -> None:
        await subscribe(self._redis, EVENTS, self._handle)

    @contextmanager
    def watch(self, job: str) -> Iterator[asyncio.Event]:
        changed = asyncio.Event()
        self._watchers[job].add(changed)
        try:
            yield changed
        finally:
            self._watchers[job].remove(changed)
            if not self._watchers[job]:
                del self._watchers[job]

    def _handle(self, message: bytes | None) -> None:
        if message is None or message.decode() == MODELS_CHANGED:
            self._on_models_changed()
        for job in self._watchers if message is None else [message.decode()]:
            for changed in self._watchers.get(job, ()):
                changed.set()
