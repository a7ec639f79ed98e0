"""The live workers. Each keeps one expiring record, `q:Q:worker:ID`, listed in `q:Q:workers`."""

from typing import Any

from redis import Redis

from tensormill_shared import records
from tensormill_shared.formats import Role
from tensormill_shared.status import Worker


class Roster:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def check_in(self, worker: Worker, seconds: float) -> None:
        with self._redis.pipeline() as pipeline:
            pipeline.set(_key(worker), records.encode(worker), px=int(seconds * 1000))
            pipeline.sadd(_list(worker.role), _key(worker))
            pipeline.execute()

    def check_out(self, worker: Worker) -> None:
        self._redis.delete(_key(worker))

    def workers(self) -> list[Worker]:
        live = []
        for role in Role:
            keys: list[Any] = sorted(self._redis.smembers(_list(role)))
            for key, record in zip(keys, self._redis.mget(keys), strict=True):
                if record is None:
                    self._redis.srem(_list(role), key)
                else:
                    live.append(records.decode(record, Worker))
        return live


def _list(role: Role) -> str:
    return f"q:{role.value}:workers"


def _key(worker: Worker) -> str:
    return f"q:{worker.role.value}:worker:{worker.id}"
