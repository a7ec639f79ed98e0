# The API (EXTRA=server), a CPU worker (cpu) or a converter (convert). Build from the root.
FROM python:3.12.11-slim-bookworm

ARG EXTRA=server
COPY pyproject.toml constraints.txt README.md /source/
COPY api /source/api
COPY shared /source/shared
COPY workers /source/workers
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRA}]" \
    && rm -r /source \
    && useradd --uid 10001 --user-group --create-home tensormill

USER 10001:10001
WORKDIR /home/tensormill
CMD ["tensormill", "--help"]
