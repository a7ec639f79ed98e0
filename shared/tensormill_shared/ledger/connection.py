"""Connections to Redis that notice a silent link."""

from typing import Any

from redis import Redis

from tensormill_shared.errors import Unavailable

SOCKET_OPTIONS: dict[str, Any] = {
    "socket_timeout": 5,
    "socket_connect_timeout": 5,
    "socket_keepalive": True,
    "health_check_interval": 5,
}


def connect(url: str) -> Redis:
    return Redis.from_url(url, socket_read_size=1 << 18, **SOCKET_OPTIONS)


def redis_unavailable(error: Exception) -> Unavailable:
    return Unavailable(
        f"Redis failed: {str(error).rstrip('.')}.", "Check that it is up, and TENSORMILL_REDIS_URL."
    )
