"""The [tariff], [[feeds]] and [[rules]] tables."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from wattherd.site.alerts import web_address
from wattherd.site.hours import DAY_MINUTES, Hours
from wattherd.site.limits import Limit
from wattherd.site.settings import known_timezone
from wattherd.site.table import Faults, Table, Watts

Signal = Literal["price", "carbon"]
Money = Annotated[float, Field(ge=-1e9, le=1e9)]
Charge = Annotated[float, Field(ge=0, le=1e12)]
Code = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,60}$")]
T = TypeVar("T")
Many = Annotated[
    tuple[T, ...], Field(max_length=200), BeforeValidator(lambda value: tuple(value) if type(value) is list else value)
]

# For each kind of feed and of rule: the keys that it needs, and those that it may have.
FEED_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "file": ({"path", "gives"}, {"per", "column", "sheet", "dates", "decimal", "stamps", "timezone"}),
    "awattar": (set(), {"country", "url"}),
    "octopus": ({"product", "region"}, {"url"}),
    "energy-charts": ({"zone"}, {"url"}),
    "carbon-intensity": (set(), {"url"}),
}
_HOURS = {"from_minute", "to_minute"}
RULE_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "price": ({"below"}, {"or_solar", *_HOURS}),
    "carbon": ({"below"}, {"or_solar", *_HOURS}),
    "solar": (set(), {"import_watts", *_HOURS}),
    "cheapest": ({"node_hours"}, {"or_solar"}),
    "cleanest": ({"node_hours"}, {"or_solar"}),
}


class Season(Hours):
    months: Many[Annotated[int, Field(ge=1, le=12)]] = ()
    """Empty for the whole year."""


class Period(Season):
    price_per_kwh: Money


class Step(Table):
    up_to_watts: Watts
    per_month: Charge


class DemandCharge(Season):
    per_kw_month: Charge | None = None
    per_kw_year: Charge | None = None
    steps: Many[Step] = ()
    window_minutes: float = Field(default=15.0, ge=1, le=DAY_MINUTES)
    rolling: bool = False
    peak: Literal["month", "year", "mean"] = "month"
    first_day: int = Field(default=1, ge=1, le=28)
    """The day of the month on which a bill begins."""
    top_days: int = Field(default=1, ge=1, le=28)
    ratchet: float = Field(default=0.0, ge=0, le=1)
    minimum_watts: Watts = 0.0
    past_peak_watts: Watts | None = None

    @property
    def window(self) -> Limit:
        return Limit(watts=0, window_minutes=self.window_minutes, rolling=self.rolling)

    def faults(self) -> Faults:
        yield from super().faults()
        yield from self.window.faults()
        if (self.per_kw_month is not None) + (self.per_kw_year is not None) + bool(self.steps) != 1:
            yield "per_kw_month", "or per_kw_year or steps must give the charge; write exactly one of them"
        if any(lower.up_to_watts >= upper.up_to_watts for lower, upper in pairwise(self.steps)):
            yield "steps", "must rise; list them from the lowest up_to_watts to the highest"
        if self.ratchet and self.peak != "month":
            yield "ratchet", 'is for peak = "month"; take one of them out'


class Tariff(Table):
    currency: str = Field(default="", max_length=8)
    price_per_kwh: Money | None = None
    export_per_kwh: Money = 0.0
    carbon_g_per_kwh: float | None = Field(default=None, ge=0, le=5000)
    work_value_per_hour: Charge | None = None
    plan_for: Signal | None = None
    periods: Many[Period] = ()
    demand: DemandCharge | None = None

    def faults(self) -> Faults:
        if self.periods and self.price_per_kwh is None:
            yield "price_per_kwh", "is missing; give the price for the hours that no period covers"
        for n, period in enumerate(self.periods, 1):
            yield from ((f"periods no. {n}.{key}", text) for key, text in period.faults())
        yield from ((f"demand.{key}", text) for key, text in (self.demand.faults() if self.demand else ()))


class Feed(Table):
    driver: Literal["file", "awattar", "octopus", "energy-charts", "carbon-intensity"]
    gives: Signal | None = None
    scale: float = Field(default=1.0, gt=0, le=1e6)
    path: str | None = Field(default=None, min_length=1, max_length=4000)
    per: Literal["kWh", "MWh"] | None = None
    column: str | None = Field(default=None, max_length=200)
    sheet: str | None = Field(default=None, max_length=200)
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    stamps: Literal["start", "end"] | None = None
    timezone: Annotated[str, AfterValidator(known_timezone)] | None = None
    url: Annotated[str, AfterValidator(web_address)] | None = None
    country: Literal["de", "at"] = "de"
    product: Code | None = None
    region: Code | None = None
    zone: Code | None = None

    @property
    def signal(self) -> Signal:
        return self.gives or ("carbon" if self.driver == "carbon-intensity" else "price")

    def faults(self) -> Faults:
        yield from _stray(self, FEED_KEYS, "driver", self.driver)
        if self.driver == "file" and self.gives == "price" and not self.per:
            yield "per", 'is missing; say whether the file\'s prices are per = "kWh" or per = "MWh"'
        if self.gives == "carbon" and self.per:
            yield "per", "is for prices; carbon is in grams per kWh, so take it out"


class Rule(Hours):
    kind: Literal["price", "carbon", "solar", "cheapest", "cleanest"]
    below: Money = 0.0
    node_hours: float = Field(default=0.0, gt=0, le=1e7)
    import_watts: Watts = 0.0
    or_solar: bool = False

    @property
    def signal(self) -> Signal | None:
        return None if self.kind == "solar" else "price" if self.kind in ("price", "cheapest") else "carbon"

    def faults(self) -> Faults:
        yield from super().faults()
        yield from _stray(self, RULE_KEYS, "kind", self.kind)


def _stray(table: Table, keys: dict[str, tuple[set[str], set[str]]], chooser: str, choice: str) -> Faults:
    needed, allowed = keys[choice]
    for key in sorted(needed - table.model_fields_set):
        yield key, f'is missing, and {chooser} = "{choice}" needs it; add a line {key} = …'
    others = {key for pair in keys.values() for group in pair for key in group} - needed - allowed
    for key in sorted(others & table.model_fields_set):
        yield type(table).model_fields[key].alias or key, f'is not for {chooser} = "{choice}"; take it out'


def unbilled(tariff: Tariff | None, limits: Sequence[Limit | None]) -> Iterator[tuple[str, int | None, str, str]]:
    """Limits that follow a bill whose windows are not theirs, and so could add to it."""
    following = [(n, limit) for n, limit in enumerate(limits) if limit and limit.follow_bill]
    for n, limit in following:
        billed = tariff.demand.window if tariff and tariff.demand else following[0][1]
        if (limit.window_minutes, limit.rolling) != (billed.window_minutes, billed.rolling):
            keys = f"window_minutes = {billed.window_minutes:g}{' and rolling = true' * billed.rolling}"
            yield (
                "limits",
                n,
                "follow_bill",
                f"needs the bill's windows; give this limit {keys}, or mend [tariff.demand]",
            )


def unfounded(
    tariff: Tariff | None, feeds: Sequence[Feed | None], rules: Sequence[Rule | None]
) -> Iterator[tuple[str, int | None, str, str]]:
    """What asks for prices or carbon that nothing gives, as table, index, key and text. None is a broken table."""
    given: set[str] = set()
    for n, feed in enumerate(feeds):
        if feed and feed.signal in given:
            yield "feeds", n, "driver", f"gives a second source of {feed.signal}; keep one"
        given |= {feed.signal} if feed else set()
    if not all(feeds):
        return
    given |= {"price"} if tariff and tariff.periods else set()
    cures = {
        "price": "needs prices that change; add [[tariff.periods]], or a [[feeds]] table of prices",
        "carbon": "needs carbon figures; add a [[feeds]] table of them",
    }
    for n, rule in enumerate(rules):
        if rule and rule.signal and rule.signal not in given:
            yield "rules", n, "kind", cures[rule.signal]
    if tariff and tariff.plan_for and tariff.plan_for not in given:
        yield "tariff", None, "plan_for", cures[tariff.plan_for]
