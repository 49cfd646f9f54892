"""What the job API takes, and how that becomes a request to the engine. Pickles pass through unopened."""

import base64
import binascii
import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, field_validator

from wattherd.site.hostlist import expand
from wattherd.web.api.routing import RequestModel
from wattherd_scheduler.api.jobs import File, Item, JobRequest, State

ID = re.compile(r"[0-9]{1,18}(_[0-9]{1,18})?")
MOST_AT_ONCE = 10_000


def _decoded(text: object) -> bytes:
    try:
        return base64.b64decode(text, validate=True)  # type: ignore[arg-type]
    except (binascii.Error, TypeError, ValueError):
        raise ValueError("must be text in base64") from None


def _id(text: str) -> str:
    if not ID.fullmatch(text):
        raise ValueError("must be a job's id, such as 12 or 12_3")
    return text


Packed = Annotated[bytes, PlainValidator(_decoded), WithJsonSchema({"type": "string", "contentEncoding": "base64"})]
Id = Annotated[str, AfterValidator(_id)]
Count = Annotated[int, Field(ge=0, le=10**15)]
Seconds = Annotated[float, Field(ge=0, description="Wait so long for news; the host may answer sooner.")]


class InputFile(RequestModel):
    name: str
    key: str
    executable: bool = False

    def file(self) -> File:
        return File(self.name, self.key, self.executable)


class Task(RequestModel):
    number: Count
    text: str | None = None
    size: float | None = None
    input: InputFile | None = None


class Needs(RequestModel):
    """What commands and functions share."""

    name: str = ""
    folder: str | None = None
    environment: dict[str, str] = Field(default_factory=dict)
    cores: int = 1
    memory_mb: int = 0
    resources: dict[str, int] = Field(default_factory=dict)
    arch: str = ""
    nodes: str = Field("", max_length=100_000, description="A host list, such as pc[01-04].")
    priority: int = 0
    retries: int = 0
    time_limit: float | None = None
    deadline: float | None = None
    expected_seconds: float | None = None
    at_once: int = 0
    after_ok: tuple[Id, ...] = ()
    after_any: tuple[Id, ...] = ()
    checkpoint_seconds: float | None = None
    cloud: bool = False
    key: str = Field("", max_length=100, description="Sending the same key again gives the first ids, and no new job.")

    @field_validator("nodes")
    @classmethod
    def _is_host_list(cls, nodes: str) -> str:
        if nodes:
            expand(nodes)
        return nodes

    def _shared(self, owner: str) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in Needs.model_fields.keys() - {"name", "key"}}
        return {**given, "owner": owner, "nodes": expand(self.nodes) if self.nodes else ()}


class NewJob(Needs):
    command: tuple[str, ...]
    items: tuple[Task, ...] = ()
    units: Count = 0
    checkpoint: bool = False
    prepare: str = ""
    inputs: tuple[InputFile, ...] = ()
    outputs: tuple[str, ...] = ()

    def request(self, owner: str) -> JobRequest:
        return JobRequest(
            **self._shared(owner),
            name=self.name,
            key=self.key,
            command=self.command,
            items=tuple(
                Item(task.number, task.text, size=task.size, input=task.input.file() if task.input else None)
                for task in self.items
            ),
            units=self.units,
            checkpoint=self.checkpoint,
            prepare=self.prepare,
            inputs=tuple(each.file() for each in self.inputs),
            outputs=self.outputs,
        )


class Function(RequestModel):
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


class NewCalls(Needs):
    python: str
    interpreter: str = ""
    import_path: tuple[str, ...] = ()
    functions: tuple[Function, ...] = Field(min_length=1, max_length=MOST_AT_ONCE)

    def requests(self, owner: str) -> list[JobRequest]:
        shared = self._shared(owner)
        return [
            JobRequest(
                **shared,
                name=self.name or each.name,
                key=self.key and f"{self.key}/{place}",
                function=each.function,
                arguments=each.arguments,
                items=each.tasks(),
                units=each.units,
                checkpoint=each.generator,
                python=self.python,
                interpreter=self.interpreter,
                import_path=self.import_path,
            )
            for place, each in enumerate(self.functions)
        ]


class Page(RequestModel):
    state: tuple[State, ...] = Field((), description="States, with commas between.")
    limit: int = Field(100, ge=1, le=MOST_AT_ONCE)

    @field_validator("state", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        return [state for state in given.split(",") if state] if isinstance(given, str) else given


class JobPage(Page):
    mine: bool = False
    owner: str | None = None
    before: Id | None = None


class TaskPage(Page):
    after: Id | None = None


class Patience(RequestModel):
    wait: Seconds = 0


class LogPlace(Patience):
    offset: Count = 0


class Seen(Patience):
    seen: dict[Id, Count] = Field(max_length=MOST_AT_ONCE, description="For each job, how many results you have.")


class Ids(RequestModel):
    ids: tuple[Id, ...] = Field(max_length=MOST_AT_ONCE)
