"""The Celery message that says there is work.

The ledger's script pushes it in the same step that makes a job ready, so it is written out here
in Celery's message protocol 2 rather than sent through a Celery client.
"""

import base64
import json

TASK = "tensormill.work"


def queue_name(queue: str) -> str:
    return f"q:{queue}:bell"


MESSAGE = json.dumps(
    {
        "body": base64.b64encode(b"[[], {}, {}]").decode(),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": {"lang": "py", "task": TASK, "id": "@ID@"},
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": "@ID@",
            "delivery_info": {"exchange": "", "routing_key": "bell"},
        },
    }
)
