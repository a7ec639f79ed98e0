"""The Celery workers, and the converters and runtimes that they run."""

import os

# These libraries read their settings once, as they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
