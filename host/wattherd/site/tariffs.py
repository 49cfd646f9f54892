"""The [tariff], [[feeds]] and [[rules]] tables."""

from itertools import pairwise
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from wattherd.site.alerts import WebAddress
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
_RULE_SIGNALS: dict[str, Signal] = {"price": "price", "cheapest": "price", "carbon": "carbon", "cleanest": "carbon"}


class Season(Hours):
    months: Many[Annotated[int, Field(ge=1, le=12)]] = ()
    """The months in which it applies, from 1 to 12. Empty means the whole year."""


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
        given = [self.per_kw_month is not None, self.per_kw_year is not None, bool(self.steps)]
        if given.count(True) != 1:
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
    url: WebAddress | None = None
    country: Literal["de", "at"] = "de"
    product: Code | None = None
    region: Code | None = None
    zone: Code | None = None

    @property
    def signal(self) -> Signal:
        return self.gives or ("carbon" if self.driver == "carbon-intensity" else "price")

    def faults(self) -> Faults:
        yield from _key_faults(self, FEED_KEYS, "driver", self.driver)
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
        return _RULE_SIGNALS.get(self.kind)

    def faults(self) -> Faults:
        yield from super().faults()
        yield from _key_faults(self, RULE_KEYS, "kind", self.kind)


def _key_faults(table: Table, keys: dict[str, tuple[set[str], set[str]]], chooser: str, choice: str) -> Faults:
    needed, allowed = keys[choice]
    for key in sorted(needed - table.model_fields_set):
        yield key, f'is missing, and {chooser} = "{choice}" needs it; add a line {key} = …'
    others = {key for pair in keys.values() for group in pair for key in group} - needed - allowed
    for key in sorted(others & table.model_fields_set):
        yield type(table).model_fields[key].alias or key, f'is not for {chooser} = "{choice}"; take it out'
