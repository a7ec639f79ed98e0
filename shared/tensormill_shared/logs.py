"""Logging for the API, the workers and the local stack."""

import logging


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    for package in ("tensormill", "tensormill_workers"):
        logging.getLogger(package).setLevel(logging.INFO)
