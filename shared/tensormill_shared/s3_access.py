"""Which S3 addresses a job may read."""

from tensormill_shared.errors import Forbidden
from tensormill_shared.settings import Settings


def check_readable(url: str, settings: Settings) -> None:
    """Raise unless `url` is, or lies under, a prefix that the operator allows."""
    allowed = [prefix.strip() for prefix in settings.readable_s3.split(",") if prefix.strip()]
    inside = any(f"{url}/".startswith(f"{prefix.rstrip('/')}/") for prefix in allowed)
    if not inside or not url.startswith("s3://") or {".", ".."} & set(url.split("/")):
        raise Forbidden(
            f"Jobs may not read {url[:300]!r}; they may read {', '.join(allowed) or 'no prefix'}.",
            "The operator can add a prefix to TENSORMILL_READABLE_S3 on the API and the workers.",
        )
