"""What the job API takes, and how that becomes a request to the engine. Pickles pass through unopened."""

import base64
import binascii
import dataclasses
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, create_model, field_validator

from wattherd.site.hostlist import expand
from wattherd.web.api.routing import RequestModel
from wattherd_scheduler.api.jobs import JOB_OPTIONS, File, Item, JobRequest, State, is_id
from wattherd_scheduler.api.tiers import TIER_RANKS

MAX_PER_REQUEST = 10_000


def _decoded(text: object) -> bytes:
    try:
        return base64.b64decode(text, validate=True)  # type: ignore[arg-type]
    except (binascii.Error, TypeError, ValueError):
        raise ValueError("must be text in base64") from None


def _id(text: str) -> str:
    if not is_id(text):
        raise ValueError("must be a job's id, such as 12 or 12_3")
    return text


Packed = Annotated[bytes, PlainValidator(_decoded), WithJsonSchema({"type": "string", "contentEncoding": "base64"})]
Id = Annotated[str, AfterValidator(_id)]
Ids = Annotated[tuple[Id, ...], Field(max_length=MAX_PER_REQUEST)]
HostList = Annotated[str, Field(max_length=100_000), AfterValidator(lambda text: expand(text) if text else ())]
Count = Annotated[int, Field(ge=0, le=10**15)]
Seconds = Annotated[float, Field(ge=0, description="Wait so long for news; the host may answer sooner.")]


class InputFile(RequestModel):
    name: str
    key: str
    executable: bool = False


Input = Annotated[InputFile, AfterValidator(lambda file: File(file.name, file.key, file.executable))]


class ArrayItem(RequestModel):
    number: Count
    text: str | None = None
    size: float | None = None
    input: Input | None = None

    def to_item(self) -> Item:
        return Item(**vars(self))


def _options_model(set_by: str) -> Any:
    """Return a model of the fields of `JobRequest` that this kind of submission may set, with types and defaults."""
    defaults = JobRequest()
    chosen = [field for field in dataclasses.fields(JobRequest) if JOB_OPTIONS[field.name].set_by == set_by]
    fields: dict[str, Any] = {field.name: (field.type, getattr(defaults, field.name)) for field in chosen}
    return create_model(f"{set_by.title()}Options", __base__=RequestModel, **fields)


class SharedOptions(_options_model("any")):  # type: ignore[misc]
    """The options of commands and functions alike."""

    # Here and in the subclasses, an option is named only if its form in JSON differs from that in `JobRequest`.
    nodes: HostList = Field("", description="A host list, such as pc[01-04].")
    after_ok: tuple[Id, ...] = ()
    after_any: tuple[Id, ...] = ()
    after_not_ok: tuple[Id, ...] = ()
    after_corr: tuple[Id, ...] = ()
    exclude: HostList = Field("", description="A host list of nodes to avoid.")
    key: str = Field("", max_length=100, description="Sending the same key again gives the first ids, and no new job.")

    def given_options(self) -> dict[str, Any]:
        """Return the options that were given. A QOS that has the name of a tier stands for that tier too."""
        given = {name: getattr(self, name) for name in self.model_fields_set if name in JOB_OPTIONS}
        return {"tier": self.qos, **given} if self.qos in TIER_RANKS else given


class NewJob(SharedOptions, _options_model("command")):  # type: ignore[misc]
    """A command to run."""

    command: tuple[str, ...] = Field()
    items: tuple[Annotated[ArrayItem, AfterValidator(ArrayItem.to_item)], ...] = ()
    inputs: tuple[Input, ...] = ()
    script: Packed = b""

    def request(self, owner: str) -> JobRequest:
        return JobRequest(owner, **self.given_options())


class FunctionCalls(RequestModel):
    """A pickled function and its arguments, which become one job."""

    name: str = ""
    function: Packed
    generator: bool = False
    arguments: Packed = b""
    items: tuple[Packed, ...] = Field((), description="The arguments of each task of an array, numbered from 0.")
    sizes: tuple[float, ...] = ()
    units: Count = 0

    def tasks(self) -> tuple[Item, ...]:
        sizes = dict(enumerate(self.sizes))
        return tuple(Item(number, None, packed, sizes.get(number)) for number, packed in enumerate(self.items))


class NewCalls(SharedOptions, _options_model("function")):  # type: ignore[misc]
    """Functions to run, with the options that hold for them all."""

    python: str = Field()
    functions: tuple[FunctionCalls, ...] = Field(min_length=1, max_length=MAX_PER_REQUEST)

    def requests(self, owner: str) -> list[JobRequest]:
        shared = {name: value for name, value in self.given_options().items() if name not in ("name", "key")}
        return [
            JobRequest(
                owner,
                **shared,
                name=self.name or each.name,
                key=f"{self.key}/{place}" if self.key else "",
                function=each.function,
                arguments=each.arguments,
                items=each.tasks(),
                units=each.units,
                checkpoint=each.generator,
            )
            for place, each in enumerate(self.functions)
        ]


class PageQuery(RequestModel):
    state: tuple[State, ...] = Field((), description="States, with commas between.")
    limit: int = Field(100, ge=1, le=MAX_PER_REQUEST)

    @field_validator("state", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        return [state for state in given.split(",") if state] if isinstance(given, str) else given


class JobsQuery(PageQuery):
    mine: bool = False
    owner: str | None = None
    before: Id | None = None


class TasksQuery(PageQuery):
    after: Id | None = None


class WaitQuery(RequestModel):
    wait: Seconds = 0


class LogQuery(WaitQuery):
    offset: Count = 0


class ResultsRequest(WaitQuery):
    seen: dict[Id, Count] = Field(max_length=MAX_PER_REQUEST, description="For each job, how many results you have.")


class CancelRequest(RequestModel):
    ids: Ids
