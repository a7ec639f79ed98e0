"""Programs that are not Python packages."""

import asyncio
import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tensormill_shared.errors import BadSetup

_REDIS_PACKAGE = "redis-server>=7.2,<9"


def redis_server() -> Path:
    if found := shutil.which("redis-server"):
        version = re.search(rb" v=(\d+)\.", subprocess.check_output([found, "--version"]))
        if version and int(version[1]) >= 7:
            return Path(found)
    return from_conda_forge(_REDIS_PACKAGE, "redis-server")


def from_conda_forge(package: str, program: str) -> Path:
    """Install a package into the user's cache, once, and return one of its programs."""
    prefix = user_cache_path("tensormill") / "programs" / re.sub(r"[^\w.-]+", "_", package)
    finished = prefix / ".installed"
    with FileLock(prefix.with_name(f"{prefix.name}.lock")):
        if not finished.exists():
            try:
                asyncio.run(_install(package, prefix))
            except Exception as error:
                raise BadSetup(
                    f"{program} is not on PATH, and conda-forge did not give it: {error}",
                    f"Install {package} with your package manager.",
                ) from error
            finished.touch()
    return prefix / "bin" / program


async def _install(package: str, prefix: Path) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)
