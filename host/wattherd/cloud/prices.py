"""Instance types and their prices, from AWS and from files."""

import csv
import io
import json
import logging
import math
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from wattherd.cloud.ec2 import Ec2
from wattherd.cloud.lifecycle import Ec2Error
from wattherd.cloud.offers import BURSTABLE, InstanceType, Offer, PriceList, matches_any
from wattherd.cloud.state import AccountRegion
from wattherd.common.text import decode
from wattherd.errors import UserError
from wattherd.site.pools import REGION, Pool
from wattherd_scheduler.util.worker import Worker

FRESH_POLLS, RETRY_POLLS = 60, 6
"""Spot prices are fetched every so many of the pool's `poll_seconds`, and sooner after a failure."""
CATALOGUE_SECONDS = 86400.0
"""Instance types and on-demand prices are kept for this long."""
STALE_SECONDS = 3600.0
MAX_BYTES = 100_000_000
HOURS_PER_MONTH = 730
MIN_GIB_PER_VCPU = 0.2
COLUMNS = {
    "type": ("instancetype", "type"),
    "region": ("region",),
    "zone": ("zone", "az", "availabilityzone"),
    "time": ("time", "timestamp"),
    "product": ("productdescription",),
    "spot": ("spotusdperhour", "spotprice"),
    "on_demand": ("ondemandusdperhour", "ondemandprice"),
    "saving": ("spotsavingpercent",),
    "vcpus": ("vcpus",),
    "memory": ("memorygib",),
    "arch": ("arch",),
    "gpus": ("gpus",),
    "band": ("interruptionpermonth",),
    "rate": ("revocationsperhour",),
}
_FIELDS = {spelling: field for field, spellings in COLUMNS.items() for spelling in spellings}
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "arm64": "aarch64", "aarch64": "aarch64"}
_UNKNOWN = ("", "n/a", "na", "-", "-1", "-1.0", "null", "none")
Row = Mapping[str, str]
log = logging.getLogger(__name__)


class PriceBook:
    """A pool's prices. Its files give what AWS does not: revocation rates, and on-demand prices where it fails to."""

    def __init__(self, pool: Pool, folder: Path, ec2: Ec2) -> None:
        self.pool, self._folder, self._ec2 = pool, folder, ec2
        self._live, self._from_files = PriceList(), PriceList()
        self._types: dict[str, Sequence[str]] = {}
        self._fetched: dict[tuple[str, str], float] = {}

    def offers(self) -> list[Offer]:
        live, files = self._live, self._from_files
        on_demand = files.on_demand | live.on_demand
        return PriceList(live.instance_types, on_demand, live.spot, files.revocations).offers(self.pool)

    def refresh(self) -> list[str]:
        """Fetch all that is due, and return the errors."""
        errors = []
        if self.pool.prices and self._age("files", "") > STALE_SECONDS:
            try:
                self._from_files = read_prices([self._folder / Path(name).expanduser() for name in self.pool.prices])
                self._fetched["files", ""] = time.monotonic()
            except UserError as error:
                errors.append(str(error))
        for region in self.pool.regions:
            for step in (self._fetch_types, self._fetch_spot, self._fetch_on_demand):
                try:
                    step(AccountRegion.of(self.pool, region))
                except Ec2Error as error:
                    errors.append(str(error))
        return list(dict.fromkeys(errors))

    def _age(self, what: str, region: str) -> float:
        return time.monotonic() - self._fetched.get((what, region), -math.inf)

    def _fetch_types(self, place: AccountRegion) -> None:
        if self._age("types", place.region) > CATALOGUE_SECONDS:
            instance_types = self._ec2.instance_types(place, self.pool.types)
            self._live.instance_types |= instance_types
            self._types[place.region], self._fetched["types", place.region] = sorted(instance_types), time.monotonic()

    def _fetch_spot(self, place: AccountRegion) -> None:
        """Fetch spot prices. Stale ones are dropped first, so that nothing is launched at a long outdated price."""
        if self._age("spot", place.region) > STALE_SECONDS:
            self._live.spot = {key: zones for key, zones in self._live.spot.items() if key[0] != place.region}
        if "spot" in self.pool.markets and (types := self._types.get(place.region)):
            self._live.spot |= self._ec2.spot_prices(place, types)
            self._fetched["spot", place.region] = time.monotonic()

    def _fetch_on_demand(self, place: AccountRegion) -> None:
        if self._types.get(place.region) and self._age("on-demand", place.region) > CATALOGUE_SECONDS:
            try:
                self._live.on_demand |= self._ec2.on_demand_prices(place)
            except Ec2Error:
                if not any(region == place.region for region, _ in self._from_files.on_demand):
                    raise
            self._fetched["on-demand", place.region] = time.monotonic()


class PricePoller:
    """Keeps one pool's offers fresh, on a thread of its own."""

    def __init__(self, pool: Pool, folder: Path, ec2: Ec2) -> None:
        self.pool, self._book = pool, PriceBook(pool, folder, ec2)
        self.offers: Sequence[Offer] = ()
        self.error, self._failed = "", False
        """Why prices are missing, once two tries in a row have failed."""
        self.tried = threading.Event()
        self._worker = Worker("prices", self._step, pool.poll_seconds * RETRY_POLLS)
        self._worker.start()

    def close(self) -> None:
        self._worker.stop()

    def _step(self) -> float:
        try:
            errors = self._book.refresh()
        except Exception as error:
            log.exception("the prices of %s could not be read", self.pool.name)
            errors = [f"AWS gave prices that cannot be read ({error!r})"]
        self.offers = self._book.offers()
        if not errors and not self.offers:
            errors = ["its regions offer none of its types; check types, regions and subnets"]
        self.error, self._failed = errors[0] if errors and self._failed else "", bool(errors)
        self.tried.set()
        return self.pool.poll_seconds * (RETRY_POLLS if errors else FRESH_POLLS)


def read_prices(paths: Sequence[Path]) -> PriceList:
    """Read CSV files with a header, or the JSON of `aws ec2 describe-spot-price-history`.

    The newest price of each type and zone counts. A spot price that a saving only implies yields to a stated one.
    """
    reader = _PriceReader()
    for path in paths:
        taken = 0
        for place, row in _rows(path):
            try:
                reader.take(row)
            except ValueError as error:
                raise UserError(f"{path}, {place}: {error}") from None
            taken += 1
        if not taken:
            raise UserError(f"{path}: has no rows of prices; export it again")
    reader.prices.spot = reader.implied | reader.prices.spot
    return reader.prices


class _PriceReader:
    def __init__(self) -> None:
        self.prices = PriceList()
        self.implied: dict[tuple[str, str], dict[str, float]] = {}
        self._times: dict[tuple[str, ...], float] = {}

    def take(self, row: Row) -> None:
        if not row.get("product", "Linux/UNIX").startswith("Linux/UNIX"):
            return
        type, zone = row.get("type", "").lower(), row.get("zone", "").lower()
        region = row.get("region", "").lower() or (found[0] if (found := re.match(REGION, zone)) else "")
        if not re.fullmatch(r"[a-z0-9-]{1,30}\.[a-z0-9-]{1,30}", type):
            raise ValueError(f"{type[:40]!r} is not an instance type; write one such as c7g.large")
        if not re.fullmatch(REGION, region) or not re.fullmatch(r"[a-z0-9-]{0,60}", zone):
            raise ValueError(f"{(region or zone)[:40]!r} is not a region or a zone; write one such as eu-west-1a")
        key, time = (region, type), _time(row.get("time", ""))
        full, spot, saving = (_number(row, name) for name in ("on_demand", "spot", "saving"))
        if full and self._is_newest(time, *key):
            self.prices.on_demand[key] = full
        if spot and self._is_newest(time, *key, zone):
            self.prices.spot.setdefault(key, {})[zone] = spot
        if full and saving and saving < 100:
            self.implied[key] = {"": full * (1 - saving / 100)}
        if rate := _number(row, "rate") or _band(row.get("band", "")):
            self.prices.revocations[key] = rate
        vcpus, memory, arch = _number(row, "vcpus"), _number(row, "memory"), row.get("arch", "x86_64").lower()
        arch = next((ours for theirs, ours in _ARCHITECTURES.items() if theirs in re.split(r"[^\w]+", arch)), "")
        if 0 < memory < vcpus * MIN_GIB_PER_VCPU:
            raise ValueError(f"{row['memory']} GiB is too little for {vcpus:g} vCPUs; write no thousands separator")
        if vcpus and arch:
            self.prices.instance_types[type] = InstanceType(
                int(vcpus), int(memory * 1024), arch, int(_number(row, "gpus"))
            )

    def _is_newest(self, time: float, *key: str) -> bool:
        self._times[key] = max(time, self._times.get(key, time))
        return self._times[key] == time


def _number(row: Row, name: str) -> float:
    text = row.get(name, "").strip("$% ")
    if text.lower() in _UNKNOWN:
        return 0.0
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e7:
        raise ValueError(f"{text[:40]!r} is not a number of 0 or more; write one such as 0.0377, or leave it empty")
    return value


def _band(text: str) -> float:
    """Convert the top of Spot Advisor's band, a share of instances revoked in a month, to revocations an hour."""
    if not (numbers := re.findall(r"[0-9]{1,2}", text)):
        return 0.0
    share = min(0.99, int(numbers[-1]) / 100 * (2 if ">" in text else 1))
    return -math.log1p(-share) / HOURS_PER_MONTH


def _time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text or "1970-01-01")
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a time; write one such as 2024-02-01T17:02:13Z") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _rows(path: Path) -> Iterator[tuple[str, Row]]:
    text = _text(path).strip()
    if text.startswith("{"):
        yield from _json_rows(path, text)
        return
    text = re.sub(r"\Asep=.[\r\n]+", "", text)
    first = re.split(r"[\r\n]", text[:10_000])[0]
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=first.count), strict=True)
    try:
        fields = [_field(name) for name in next(lines, [])]
        if "type" not in fields or not {"region", "zone"} & set(fields) or not {"spot", "on_demand"} & set(fields):
            columns = "instance_type, region or zone, and spot_usd_per_hour or on_demand_usd_per_hour"
            raise UserError(f"{path}, line 1: is not the header of a price list; it needs the columns {columns}")
        for cells in lines:
            if any(map(str.strip, cells)) and [_field(cell) for cell in cells[:2]] != fields[:2]:
                if len(cells) < len(fields) or any(map(str.strip, cells[len(fields) :])):
                    cure = "export the file again, or remove the line"
                    raise UserError(f"{path}, line {lines.line_num}: has {len(cells)} of {len(fields)} columns; {cure}")
                yield f"line {lines.line_num}", dict(zip(fields, map(str.strip, cells), strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, line {lines.line_num}: is not CSV ({error}); export it again") from None


def _json_rows(path: Path, text: str) -> Iterator[tuple[str, Row]]:
    try:
        for number, entry in enumerate(json.loads(text)["SpotPriceHistory"], 1):
            yield f"entry {number}", {_field(name): str(value) for name, value in entry.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{path}: is not the whole JSON of aws ec2 describe-spot-price-history; save it again"
        ) from None


def _field(name: str) -> str:
    return _FIELDS.get(re.sub(r"[^a-z]", "", name.lower()), "")


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); name a file of prices") from None
    if len(raw) > MAX_BYTES:
        raise UserError(f"{path}: is larger than {MAX_BYTES // 10**6} MB, the limit; keep only its newest rows")
    decoded = decode(raw)
    if decoded is None or "\0" in decoded.text:
        raise UserError(f"{path}: is not text; save it as CSV in UTF-8")
    return decoded.text.replace("\ufeff", "").rstrip("\x1a")


def live_offers(pools: Sequence[Pool], folder: Path) -> tuple[list[Offer], list[str]]:
    """Ask AWS for the offers that `cloud advise` compares. Return them with the errors that left some out."""
    offers: list[Offer] = []
    errors: list[str] = []
    for pool in pools:
        book = PriceBook(pool, folder, Ec2())
        errors += book.refresh()
        offers += _without_burstable(book.offers(), pool)
    if errors and not offers:
        raise UserError(f"{errors[0]}; or give a file of prices with --prices")
    return offers, errors


def offers_from_files(prices: PriceList, pools: Sequence[Pool]) -> list[Offer]:
    if not prices.instance_types:
        cure = "add a file with the columns instance_type, region, vcpus, memory_gib, arch and on_demand_usd_per_hour"
        raise UserError(f"the price files do not say how large each type is; {cure}")
    return [offer for pool in pools for offer in _without_burstable(prices.offers(pool), pool)]


def _without_burstable(offers: Sequence[Offer], pool: Pool) -> list[Offer]:
    """Leave out burstable types, unless the pool names its types."""
    return [offer for offer in offers if pool.types != ("*",) or not matches_any(offer.type, BURSTABLE)]
