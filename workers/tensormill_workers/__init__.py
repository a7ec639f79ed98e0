"""The Celery workers, and the converters and runtimes that they run."""

import os
import sys

# These libraries read their settings once, as they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# OpenVINO's conversion tool, which is not used here, reports each import over the network.
for _name in ("openvino.tools.ovc", "openvino_telemetry"):
    sys.modules.setdefault(_name, None)  # type: ignore[arg-type]
