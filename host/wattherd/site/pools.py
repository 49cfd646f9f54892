"""The [[pools]] table."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from wattherd.site.nodes import Command, Word
from wattherd.site.table import Faults, Name, Port, Several, Table, Texts, matching

CloudMarket = Literal["spot", "on-demand"]
REGION = r"[a-z]{2,4}(?:-[a-z]+){1,3}-[0-9]{1,2}"
AMAZON_LINUX = "resolve:ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{arch}"
MAX_SETUP_BYTES = 12_000
"""EC2 takes 16 kB of user data, and wattherd's own script needs the rest."""


def _like(pattern: str, what: str, example: str) -> AfterValidator:
    return matching(pattern, f'has "{{text}}", which is not {what}; write it as "{example}"')


def _setup(text: str) -> str:
    if len(text.encode()) > MAX_SETUP_BYTES or "\0" in text:
        raise ValueError(f"must be text of {MAX_SETUP_BYTES:,} bytes at most; put the rest into the image")
    return text


Region = Annotated[str, _like(REGION, "a region", "eu-west-1")]
AvailabilityZone = Annotated[str, _like(REGION + "[a-z]", "a zone", "eu-west-1a")]
TypePattern = Annotated[str, _like(r"(?=.*[.*])[a-z0-9.*-]{1,40}", "an instance type", "c7g.large")]
Image = Annotated[str, _like(r"ami-[0-9a-f]{8,17}|resolve:ssm:[\w/.:{}-]{1,500}", "an image", "ami-0123456789abcdef0")]
ImageKey = Annotated[str, _like(REGION + "/(x86_64|arm64)", "a region and an architecture", "eu-west-1/arm64")]
Subnet = Annotated[str, _like(r"subnet-[0-9a-f]{8,17}", "a subnet's id", "subnet-0123456789abcdef0")]
SecurityGroup = Annotated[str, _like(r"sg-[0-9a-f]{8,17}", "a security group's id", "sg-0123456789abcdef0")]
Folder = Annotated[str, _like(r"/[^\x00]{0,1000}", "a full path", "/data")]
Url = Annotated[str, _like(r"https?://[\w.:\[\]-]{1,260}/?", "a web address with no path", "http://127.0.0.1:5000")]
Dollars = Annotated[float, Field(ge=0, le=1e7)]


class Pool(Table):
    """A pool of cloud capacity on EC2, with its spending limits."""

    name: Name
    regions: Annotated[tuple[Region, ...], Several] = Field(max_length=40)
    types: Annotated[tuple[TypePattern, ...], Several] = Field(max_length=100)
    markets: Annotated[tuple[CloudMarket, ...], Several] = ("spot", "on-demand")
    speeds: dict[TypePattern, Annotated[float, Field(ge=1e-3, le=1e9)]] = Field(default_factory=dict, max_length=1000)
    prices: Texts = ()

    max_usd_per_day: Dollars
    max_usd_per_month: Dollars
    max_usd_per_hour: Dollars | None = None
    max_instances: int = Field(default=4, ge=0, le=200)

    wait_seconds: float = Field(default=120.0, ge=0, le=604_800)
    on_demand_after_seconds: float | None = Field(default=None, ge=0, le=31_536_000)
    idle_seconds: float = Field(default=60.0, ge=0, le=86_400)
    boot_seconds: float = Field(default=120.0, ge=1, le=7200)
    lease_seconds: float = Field(default=900.0, ge=2, le=86_400)
    poll_seconds: float = Field(default=5.0, ge=0.05, le=30)
    revocations_per_hour: float = Field(default=0.1, gt=0, le=1000)

    image: Image = AMAZON_LINUX
    images: dict[ImageKey, Image] = Field(default_factory=dict)
    subnets: dict[AvailabilityZone, Subnet] = Field(default_factory=dict)
    security_groups: dict[Region, SecurityGroup] = Field(default_factory=dict)
    launch_template: Word | None = None
    private_address: bool = False
    ssh_port: Port = 2222
    python: Word = "python3"
    setup: Annotated[str, AfterValidator(_setup)] = ""
    shared_folders: Annotated[tuple[Folder, ...], Several] = ()
    stop_command: Command = "poweroff"

    profile: Word | None = None
    endpoint_url: Url | None = None
    metadata_url: Url = "http://169.254.169.254"

    @property
    def node_names(self) -> list[str]:
        return [f"{self.name}{number}" for number in range(1, self.max_instances + 1)]

    def speed_of(self, type: str) -> float:
        """Return the speed of an instance type, from the longest pattern in `speeds` that matches it."""
        patterns = [pattern for pattern in self.speeds if fnmatchcase(type, pattern)]
        return self.speeds[max(patterns, key=len)] if patterns else 1.0

    def faults(self) -> Faults:
        for key in ("regions", "types", "markets"):
            if not getattr(self, key):
                yield key, "is empty; name at least one, or set max_instances = 0 to turn the pool off"
        named = {
            "subnets": [zone[:-1] for zone in self.subnets],
            "security_groups": list(self.security_groups),
            "images": [key.partition("/")[0] for key in self.images],
        }
        for key, regions in named.items():
            for region in sorted(set(regions) - set(self.regions)):
                yield key, f"names {region}, which is not among the pool's regions; add it there, or remove it here"
        if self.image.startswith("ami-") and len(self.regions) > 1:
            yield "image", 'exists in only one region; give one for each, as images = { "eu-west-1/x86_64" = "ami-…" }'
        if self.lease_seconds < 2 * max(self.boot_seconds, 2 * self.poll_seconds):
            cure = "give at least twice boot_seconds, and four times poll_seconds"
            yield "lease_seconds", f"is so short that a healthy instance would shut itself down; {cure}"
        if self.ssh_port == 22:
            yield "ssh_port", "is taken by the image's own sshd; choose another, such as 2222"
        if self.on_demand_after_seconds is not None and "on-demand" not in self.markets:
            yield "on_demand_after_seconds", 'has no effect; add "on-demand" to markets, or remove it'
