"""What `inspect` is asked for, and what it finds."""

from msgspec import Struct


class InspectOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    signature: str | None = None


class Inspection(Struct, frozen=True, kw_only=True):
    format: str
