"""The files in a zip or tar of inputs. Nothing is written to disk, so names stay only names."""

import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

Member = tuple[str, int, IO[bytes]]


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" or head.startswith((b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ"))


def zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        name = info.filename.replace("\\", "/")
        if not name.endswith("/"):
            with archive.open(info) as stream:
                yield name, info.file_size, stream


def tar_members(stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=stream) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # Or it grows with the archive.
            if info.isfile() and (member := archive.extractfile(info)):
                yield info.name.removeprefix("./"), info.size, member
