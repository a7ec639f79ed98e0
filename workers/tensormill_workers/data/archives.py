"""The files in a zip or tar of inputs. No name in one ever becomes a path."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

Member = tuple[str, int, IO[bytes]]


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_UTF8_FLAG = 0x800


def decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next(
        (opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None
    )


def zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        name = info.filename.replace("\\", "/")
        if not info.flag_bits & _UTF8_FLAG:  # Macs write UTF-8 without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not name.endswith("/"):
            with archive.open(info) as stream:
                yield name, info.file_size, stream


def tar_members(stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r:", errors="backslashreplace") as archive:
        for info in archive:
            if not info.isdir():
                member = None
                with suppress(KeyError):  # A link is followed only within the archive.
                    member = archive.extractfile(info)
                member = member or io.BytesIO()
                size = member.seek(0, io.SEEK_END)
                member.seek(0)
                yield info.name.removeprefix("./"), size, member
        # tarfile takes a damaged header for the end.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it is truncated or damaged")
