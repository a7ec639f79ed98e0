"""Unpacking archives from strangers."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from tensormill_shared.errors import CorruptFile, TooLarge, UnsafeFile

MAX_MEMBERS = 20_000
MAX_NAME_PARTS = 64
CHUNK = 2**20
COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\x00")
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


def is_archive(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06", *COMPRESSED)) or head[257:262] == b"ustar"


def is_junk(path: PurePosixPath | Path) -> bool:
    """Tell whether an operating system or an editor left this file behind."""
    folders = {"__MACOSX", ".git", ".ipynb_checkpoints"}
    return path.name.startswith("._") or not folders.isdisjoint(path.parts)


class Unpacker:
    """Unpacks any number of archives, all within one allowance of bytes and files."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._members = 0

    def unpack(self, archive: Path, folder: Path) -> None:
        with archive.open("rb") as file:
            members = _zip_members if file.read(2) == b"PK" else _tar_members
        try:
            for name, size, content in members(archive):
                self._charge(archive, size)
                path = _inside(archive, name)
                if content is not None and not is_junk(path):
                    _write(content, folder / path)
        except (*DAMAGE, OSError, RuntimeError) as error:
            # A full disk is the worker's trouble; decompressors raise OSErrors with no number.
            clashes = isinstance(error, (FileExistsError, NotADirectoryError, IsADirectoryError))
            if isinstance(error, OSError) and error.errno is not None and not clashes:
                raise
            reason = "two of its entries clash" if clashes else str(error).splitlines()[0]
            raise CorruptFile(
                f"The archive {archive.name} cannot be unpacked: {reason.rstrip(':')}.",
                "Check that it was copied whole, and that it is a zip or tar with no password.",
            ) from error

    def _charge(self, archive: Path, size: int) -> None:
        # Neither library reads past a member's declared size, so that size can be trusted.
        self._bytes += size
        self._members += 1
        if self._bytes > self._max_bytes or self._members > MAX_MEMBERS:
            raise TooLarge(
                f"The archive {archive.name} expands past the limit of "
                f"{self._max_bytes:,} bytes or {MAX_MEMBERS:,} files.",
                "Pack the model alone, or ask the operator to raise the limit.",
            )


Member = tuple[str, int, IO[bytes] | None]
"""A name, a size, and the content unless it is a folder."""


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _not_a_file(archive, member.filename)
            with opened.open(member) as content:
                is_folder = member.filename.endswith(("/", "\\"))
                yield member.filename, member.file_size, None if is_folder else content


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as opened:
        for member in opened:
            if not (member.isfile() or member.isdir()):
                raise _not_a_file(archive, member.name)
            yield member.name, member.size, opened.extractfile(member)


def _inside(archive: Path, name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    too_long = len(path.parts) > MAX_NAME_PARTS or any(len(part) > 200 for part in path.parts)
    if path.is_absolute() or ".." in path.parts or name[1:3] in (":/", ":\\") or too_long:
        raise UnsafeFile(
            f"The archive {archive.name} has an entry outside its own folder: {name[:200]!r}.",
            "Pack the model again, with short relative paths.",
        )
    return path


def _write(content: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        while chunk := content.read(CHUNK):
            file.write(chunk)


def _not_a_file(archive: Path, name: str) -> UnsafeFile:
    return UnsafeFile(
        f"The archive {archive.name} has a link or a device, {name!r}, which could lead anywhere.",
        "Pack the files themselves; for tar, add --dereference --hard-dereference.",
    )
