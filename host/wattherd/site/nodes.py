"""The [[nodes]] table."""

import ipaddress
import re
import shlex
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from wattherd.site.access import Access, Fingerprint, Url
from wattherd.site.faults import suggest
from wattherd.site.table import Faults, Name, Names, Port, Several, Table, Texts, Watts
from wattherd_scheduler.util.target_names import EXAMPLES, is_target

PLACEHOLDER = re.compile(r"(?<![$%])\{([a-z_]+)\}")
PER_NODE_KEYS = ("address", "mac", "outlet", "bmc", "bmc_fingerprint")
"""The keys that list one value for each node of a table."""
PLACEHOLDERS = ("name", "address", "mac", "outlet")
MIN_GRACE_SECONDS, MAX_GRACE_SECONDS = 5.0, 25.0


def _macs(texts: tuple[str, ...]) -> tuple[str, ...]:
    macs = []
    for text in texts:
        digits = re.sub(r"[:.\-\s]", "", text).lower()
        if not re.fullmatch(r"[0-9a-f]{12}", digits):
            raise ValueError(f'has "{text[:40]}", which is not a MAC address; write six pairs, as "00:1b:21:3a:4c:5d"')
        macs.append(":".join(re.findall("..", digits)))
    return tuple(macs)


def _addresses(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        if not re.fullmatch(r"\w[\w.\-]{0,252}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(%[\w.\-]+)?", text):
            cure = "give the account in ssh_user and the port in ssh_port"
            raise ValueError(f'has "{text[:60]}", which is not a host name or an IP address; {cure}')
    return texts


def _ipv4(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError(f'must be an IPv4 address such as "192.168.1.255", not "{text[:40]}"') from None


def _command(text: str) -> str:
    try:
        words = shlex.split(text)
    except ValueError:
        raise ValueError("has a quote that is never closed; write it as you would in a shell") from None
    if not words or "\0" in text:
        raise ValueError("must be a command, written as you would in a shell")
    return text


def _switch_command(text: str) -> str:
    for word in PLACEHOLDER.findall(text):
        if word not in PLACEHOLDERS:
            raise ValueError(f"has {{{word}}}, which stands for nothing; {suggest(word, PLACEHOLDERS, 'placeholders')}")
    return text


def _outlets(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(str(item) if type(item) is int else item for item in values)


def _shell_safe(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        if not re.fullmatch(r"\w[\w.:/@\-]*", text):
            raise ValueError(f'has "{text[:40]}", but goes into a command; use only letters, digits and . : / @ - _')
    return texts


def _targets(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        if not is_target(text):
            raise ValueError(f'has "{text[:60]}", which is not {EXAMPLES}')
    return texts


def _absolute(text: str) -> str:
    if not re.fullmatch(r"(/[\w.+\-]+)+/?", text):
        raise ValueError('must be a full path of plain letters, digits, ".", "-" and "_", such as "/var/lib/wattherd"')
    return text.rstrip("/")


Word = Annotated[str, Field(min_length=1, max_length=1000)]
Command = Annotated[str, Field(max_length=4000), AfterValidator(_command)]
SwitchCommand = Annotated[Command, AfterValidator(_switch_command)]
LimitWatts = Annotated[float, Field(ge=1, le=100_000)]


class NodeGroup(Table):
    """One [[nodes]] table, which describes one or more nodes that are alike."""

    names: Names = Field(alias="name")
    cores: int = Field(default=1, ge=1, le=100_000)
    memory_gb: float | None = Field(default=None, gt=0, le=1e6)
    arch: Name | None = None
    resources: dict[Name, Annotated[int, Field(ge=0, le=1_000_000)]] = Field(default_factory=dict, max_length=100)
    speed: float = Field(default=1.0, gt=0, le=1e9)
    off_watts: Watts = 0.0
    idle_watts: Watts
    full_watts: Watts
    boot_seconds: float = Field(default=60.0, ge=0, le=7200)
    stop_seconds: float = Field(default=20.0, ge=0, le=7200)
    max_starts_per_day: int = Field(default=12, ge=1, le=100_000)
    always_on: bool = False
    low_priority: bool = False
    gpus: int | None = Field(default=None, ge=0, le=1000)
    gpu_min_watts: LimitWatts | None = None
    gpu_max_watts: LimitWatts | None = None
    cpu_min_watts: LimitWatts | None = None
    cpu_max_watts: LimitWatts | None = None
    power_limits: bool = True
    govern: Annotated[Texts, AfterValidator(_targets)] = ()
    driver: Literal["local", "ssh"] | None = None
    address: Annotated[Texts, AfterValidator(_addresses)] = ()
    mac: Annotated[Texts, AfterValidator(_macs)] = ()

    ssh_user: Word = "root"
    ssh_port: Port = 22
    ssh_key: Word | None = None
    known_hosts: Word | None = None
    python: Word = "python3"
    agent_folder: Annotated[Word, AfterValidator(_absolute)] | None = None

    wake_broadcast: Annotated[str, AfterValidator(_ipv4)] = "255.255.255.255"
    wake_port: Port = 9
    wake_interface: Word | None = None
    suspend: bool = False
    stop_command: Command | None = None
    on_command: SwitchCommand | None = None
    off_command: SwitchCommand | None = None
    outlet: Annotated[tuple[Word, ...], BeforeValidator(_outlets), AfterValidator(_shell_safe)] = ()
    bmc: Annotated[tuple[Url, ...], Several] = ()
    bmc_user: Word | None = None
    bmc_secret_env: Word | None = None
    bmc_secret_file: Word | None = None
    bmc_ca_file: Word | None = None
    bmc_fingerprint: Annotated[tuple[Fingerprint, ...], Several] = ()

    accounts: dict[Word, Word] = Field(default_factory=dict, max_length=10_000)
    criu: str = Field(default="criu", max_length=1000)
    login_idle_minutes: float | None = Field(default=None, ge=0, le=525_600)
    foreign_cores: float = Field(default=0.5, gt=0, le=100_000)

    def __hash__(self) -> int:
        return hash(self.names)

    @property
    def cards(self) -> int:
        """Return how many GPUs each node has, by `gpus` or by the resource "gpu"."""
        return self.resources.get("gpu", 0) if self.gpus is None else self.gpus

    @property
    def all_resources(self) -> dict[str, int]:
        """Return the resources that jobs can ask for, with the GPUs among them."""
        return {**self.resources, "gpu": self.gpus} if self.gpus else self.resources

    @property
    def grace_seconds(self) -> float:
        """Return the time that a node's tasks have to save when a limit needs it stopped."""
        return min(max(MIN_GRACE_SECONDS, self.stop_seconds), MAX_GRACE_SECONDS)

    @property
    def is_switched_on_by_host(self) -> bool:
        """Tell whether the host switches a node on by other means than Wake-on-LAN."""
        return bool(self.on_command or self.bmc)

    def bmc_of(self, name: str) -> tuple[str, Access]:
        """Return the URL of a node's BMC, and the keys that give access to it."""
        index = self.names.index(name)
        return self.bmc[index], Access(
            user=self.bmc_user,
            secret_env=self.bmc_secret_env,
            secret_file=self.bmc_secret_file,
            ca_file=self.bmc_ca_file,
            fingerprint=self.bmc_fingerprint[index] if index < len(self.bmc_fingerprint) else None,
        )

    def faults(self) -> Faults:
        if self.idle_watts < self.off_watts:
            yield "idle_watts", f"is below off_watts ({self.off_watts:g}); a node draws more on than off"
        if self.full_watts < self.idle_watts:
            yield "full_watts", f"is below idle_watts ({self.idle_watts:g}); give the draw with every core busy"
        elif self.full_watts <= self.off_watts:
            yield "full_watts", f"must be above off_watts ({self.off_watts:g}); give the draw with every core busy"
        for key in PER_NODE_KEYS:
            if (values := getattr(self, key)) and len(values) != len(self.names):
                yield key, f"lists {len(values)} for {len(self.names)} nodes; give one for each node, in order"
        if len(set(self.mac)) < len(self.mac):
            yield "mac", "has the same address twice; give each node that of its own network card"
        yield from self._power_limit_faults()
        yield from self._switch_faults()
        yield from self._bmc_faults()

    def _power_limit_faults(self) -> Faults:
        if self.resources.get("gpu", self.cards) != self.cards:
            yield "gpus", f"is {self.gpus}, but resources has gpu = {self.resources['gpu']}; keep only gpus"
        for kind, count in (("gpu", self.cards), ("cpu", 1)):
            lowest, highest = getattr(self, f"{kind}_min_watts"), getattr(self, f"{kind}_max_watts")
            if not count and (lowest or highest):
                yield "gpu_min_watts" if lowest else "gpu_max_watts", "needs the number of cards; add gpus = …"
            elif lowest and highest and lowest > highest:
                yield f"{kind}_min_watts", f"is above {kind}_max_watts ({highest:g}); give the lowest power limit"
            elif highest and count * highest > self.full_watts:
                what = "one card" if kind == "gpu" else "one node's processors"
                cure = f"give the limit of {what}, and in full_watts the whole node's draw at that limit"
                yield f"{kind}_max_watts", f"comes to more than full_watts ({self.full_watts:g}); {cure}"

    def _bmc_faults(self) -> Faults:
        if not self.bmc:
            for key in sorted(key for key in self.model_fields_set if key.startswith("bmc_")):
                yield key, "means nothing without bmc; add bmc = […], with one address for each node"
            return
        if not all(url.startswith(("http://", "https://")) for url in self.bmc):
            yield "bmc", "must begin with https:// or http://"
        if len(set(self.bmc)) < len(self.bmc):
            yield "bmc", "has the same address twice; give each node that of its own BMC or system"
        if not (self.bmc_user and (self.bmc_secret_env or self.bmc_secret_file)):
            yield "bmc", "needs a login; add bmc_user, and bmc_secret_env or bmc_secret_file"
        if self.suspend:
            yield "suspend", "cannot work with bmc, which shuts the node down; remove one of them"
        for key, fault in self.bmc_of(self.names[0])[1].access_faults(min(self.bmc)):
            yield f"bmc_{key}", fault

    def _switch_faults(self) -> Faults:
        if self.off_command and not self.is_switched_on_by_host and not self.mac:
            yield "off_command", "leaves no way to switch the node on again; add on_command, or mac for Wake-on-LAN"
        if self.off_command and self.suspend:
            yield "suspend", "cannot work with an off_command that cuts the power; remove one of them"
        for key, command in (("on_command", self.on_command), ("off_command", self.off_command)):
            for word in PLACEHOLDER.findall(command or ""):
                if word in ("mac", "outlet") and not getattr(self, word):
                    yield key, f"has {{{word}}}, but no {word} is given; add {word} = […], with one for each node"


class Node(NamedTuple):
    """One machine of a group."""

    name: str
    group: NodeGroup
    address: str
    mac: str | None
    outlet: str | None = None


def nodes_of(group: NodeGroup) -> list[Node]:
    absent = (None,) * len(group.names)
    columns = zip(group.names, group.address or group.names, group.mac or absent, group.outlet or absent, strict=True)
    return [Node(name, group, address, mac, outlet) for name, address, mac, outlet in columns]
