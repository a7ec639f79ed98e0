"""/v1/blobs: file contents, addressed by their SHA-256."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool

from tensormill.server.bodies import as_json, read_json, too_large
from tensormill.server.openapi import BINARY, bodies
from tensormill.server.services import Mill
from tensormill_shared.catalog import blob_key
from tensormill_shared.errors import CorruptFile
from tensormill_shared.hashing import CHUNK_BYTES
from tensormill_shared.records import Digest
from tensormill_shared.specs import MAX_FILES
from tensormill_shared.store.protocol import missing

router = APIRouter(prefix="/v1/blobs", tags=["blobs"])
DigestInPath = Annotated[str, fastapi.Path(pattern="^[0-9a-f]{64}$")]


class Digests(Struct):
    digests: Annotated[list[Digest], Meta(max_length=MAX_FILES)]


@router.post("/missing", **bodies(Digests, Digests))
async def find_missing(request: Request, mill: Mill) -> Response:
    """Say which of these blobs must be uploaded."""
    asked = await read_json(request, Digests)
    return as_json(Digests(await run_in_threadpool(mill.catalog.missing_blobs, asked.digests)))


@router.put("/{digest}", **bodies(takes=BINARY, status=204))
async def upload(digest: DigestInPath, request: Request, mill: Mill) -> Response:
    """Store the body, if it has this digest."""
    limit, store = mill.settings.max_upload_bytes, mill.catalog.store
    refusal = too_large(limit, "The operator can raise TENSORMILL_MAX_UPLOAD_BYTES.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    with tempfile.NamedTemporaryFile(dir=store.temporary_folder()) as draft:
        received, pending = hashlib.sha256(), bytearray()

        def write() -> None:
            received.update(pending)
            draft.write(pending)
            draft.flush()
            pending.clear()

        async for chunk in request.stream():
            pending += chunk
            if draft.tell() + len(pending) > limit:
                raise refusal
            if len(pending) >= CHUNK_BYTES or not chunk:
                await run_in_threadpool(write)
        if received.hexdigest() != digest:
            raise CorruptFile(
                f"The upload's SHA-256 is {received.hexdigest()}, not {digest}.",
                "The file changed or was damaged on the way; upload it again.",
            )
        await run_in_threadpool(store.put_file, blob_key(digest), Path(draft.name))
    return Response(status_code=204)


@router.get("/{digest}", **bodies(BINARY))
def download(digest: DigestInPath, request: Request, mill: Mill) -> Response:
    """Stream a blob. `Range: bytes=N-` resumes a download."""
    store, key = mill.catalog.store, blob_key(digest)
    if (size := store.size(key)) is None:
        raise missing(key)
    resumed = re.fullmatch(r"bytes=(\d{1,18})-", request.headers.get("range", ""))
    offset = int(resumed[1]) if resumed and int(resumed[1]) < size else 0
    headers = {"Content-Length": str(size - offset), "X-Content-Type-Options": "nosniff"}
    if offset:
        headers["Content-Range"] = f"bytes {offset}-{size - 1}/{size}"

    def chunks() -> Iterator[bytes]:
        with store.open(key, offset) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk

    return StreamingResponse(chunks(), 206 if offset else 200, headers, "application/octet-stream")
