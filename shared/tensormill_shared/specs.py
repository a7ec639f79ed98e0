"""What each kind of job is asked to do. Handlers are in `tensormill_workers.jobs`."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from tensormill_shared.conversion import ConvertOptions
from tensormill_shared.formats import Format, Role
from tensormill_shared.generation import Sampling, TokenId
from tensormill_shared.inspection import InspectOptions
from tensormill_shared.preprocess import Preprocess
from tensormill_shared.records import Digest, File, check_tree

MAX_FILES = 20_000
HOUR = 3600


class Upload(Struct, frozen=True):
    """Data to run a model on: an image, array, table or archive."""

    name: str
    digest: Digest


Uploads = Annotated[tuple[Upload, ...], Meta(max_length=MAX_FILES)]
Files = Annotated[tuple[File, ...], Meta(max_length=MAX_FILES)]
Reference = Annotated[str, Meta(description="NAME, NAME:VERSION, a model's id or a job's id")]
ResultFormat = Literal["jsonl", "csv", "npz"]


class Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    default_time_limit: ClassVar[float] = HOUR

    model: Reference | None = None
    """A stored model, or the job that is making it."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def blobs(self) -> list[str]:
        """The digests that must be in the store before the job is accepted."""
        return []


class SourceSpec(Spec, frozen=True, kw_only=True):
    """A job on uploaded model files, or on a stored model."""

    source: Files = ()

    def __post_init__(self) -> None:
        if bool(self.source) == bool(self.model):
            raise ValueError("give either `source` or `model`")
        check_tree(self.source)

    @property
    def blobs(self) -> list[str]:
        return [file.digest for file in self.source]


class ConvertSpec(SourceSpec, frozen=True, kw_only=True, tag="convert"):
    to: Format = Format.ONNX
    options: ConvertOptions = ConvertOptions()
    samples: Uploads = ()
    tokenizer: Files = ()
    on: Role | None = None
    """The workers that `fastest` is for."""
    name: str | None = None
    preprocess: Preprocess | None = None
    labels: tuple[str, ...] = ()

    @property
    def blobs(self) -> list[str]:
        files = [file.digest for file in (*self.source, *self.tokenizer)]
        return files + [each.digest for each in self.samples]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tree(self.tokenizer)


class InspectSpec(SourceSpec, frozen=True, kw_only=True, tag="inspect"):
    options: InspectOptions = InspectOptions()
    graph: bool = False


class InferSpec(Spec, frozen=True, kw_only=True, tag="infer"):
    default_time_limit: ClassVar[float] = 7 * 24 * HOUR

    model: Reference
    inputs: Annotated[tuple[Upload | str, ...], Meta(min_length=1, max_length=MAX_FILES)]
    """Uploaded files and `s3://` prefixes, in order."""
    on: Role | None = None
    preprocess: Preprocess | None = None
    format: ResultFormat | None = None
    top_k: Annotated[int, Meta(gt=0)] | None = None
    labels: tuple[str, ...] = ()

    @property
    def blobs(self) -> list[str]:
        return [entry.digest for entry in self.inputs if isinstance(entry, Upload)]


class GenerateSpec(Spec, frozen=True, kw_only=True, tag="generate"):
    default_time_limit: ClassVar[float] = 24 * HOUR

    model: Reference
    prompts: Annotated[tuple[str | tuple[TokenId, ...], ...], Meta(min_length=1, max_length=10_000)]
    """Each is text, or token ids."""
    sampling: Sampling = Sampling()
    on: Role | None = None


AnySpec = ConvertSpec | InspectSpec | InferSpec | GenerateSpec


class Submission(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    spec: AnySpec
    priority: Annotated[int, Meta(ge=-100, le=100)] = 0
    """Higher runs first."""
    time_limit: Annotated[float, Meta(gt=0, le=366 * 24 * HOUR)] | None = None
    """Seconds from the job's first start."""
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=200)] | None = None
    """The same key gives the same job, for as long as that job is listed."""
