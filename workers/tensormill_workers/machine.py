"""The cores and memory that this process may use, inside a container or out."""

import os
from pathlib import Path

import psutil


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _cgroup("cpu.max"):
        case [quota, period] if quota != "max":
            return max(1, min(count or 1, int(quota) // int(period)))
    return count or 1


def memory_bytes() -> int:
    limits = [int(limit) for limit in _cgroup("memory.max") if limit != "max"]
    return min([psutil.virtual_memory().total, *limits])


def _cgroup(name: str) -> list[str]:
    path = Path("/sys/fs/cgroup", name)
    return path.read_text().split() if path.exists() else []
