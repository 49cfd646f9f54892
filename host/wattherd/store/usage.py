"""The ledger of what jobs and the whole cluster have used, by day. It is never pruned.

Its sources are sums that only grow: the engine's for each owner and account, the site's totals, and each job's cloud
cost. The ledger books their growth, and stores how far it has booked in the same transaction, so no crash makes it
count anything twice.
"""

import operator
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import NamedTuple

from wattherd.store import schema
from wattherd.store.totals import Totals
from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.util import database

FILE = "usage.db"
APPLICATION_ID = int.from_bytes(b"whus")
MIGRATIONS = (
    """
CREATE TABLE jobs (
    day TEXT, owner TEXT, account TEXT, core_seconds REAL, gpu_seconds REAL, cloud_usd REAL, joules REAL,
    card_joules REAL, cost REAL, unpriced_joules REAL, co2_grams REAL, unrated_joules REAL,
    PRIMARY KEY (day, owner, account)
) WITHOUT ROWID;
CREATE TABLE cluster (
    day TEXT PRIMARY KEY, unmetered_seconds REAL, joules REAL, cost REAL, unpriced_joules REAL, co2_grams REAL,
    unrated_joules REAL
) WITHOUT ROWID;
CREATE TABLE booked_uses (
    engine TEXT, owner TEXT, account TEXT, core_seconds REAL, gpu_seconds REAL, joules REAL, card_joules REAL,
    PRIMARY KEY (engine, owner, account)
) WITHOUT ROWID;
CREATE TABLE booked_cloud (job TEXT PRIMARY KEY, usd REAL) WITHOUT ROWID;
CREATE TABLE booked_totals (id INTEGER PRIMARY KEY, totals TEXT NOT NULL)
""",
)


class Amounts(NamedTuple):
    """Run time, rent and energy, with what the energy cost and emitted."""

    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    cloud_usd: float = 0.0
    joules: float = 0.0
    card_joules: float = 0.0
    cost: float = 0.0
    unpriced_joules: float = 0.0
    co2_grams: float = 0.0
    unrated_joules: float = 0.0
    """The energy for which no figure of CO2 was known."""

    @classmethod
    def total(cls, parts: Iterable["Amounts"]) -> "Amounts":
        return cls._make(map(sum, zip(cls(), *parts, strict=True)))

    def minus(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(operator.sub, self, other))

    def with_energy_times(self, factor: float) -> "Amounts":
        """Return the same run time and rent, with the energy and all that follows from it scaled."""
        return Amounts(*self[:3], *(value * factor for value in self[3:]))


class JobsMonth(NamedTuple):
    """What one owner's jobs used for one account in one month."""

    month: str
    payer: Payer
    is_recent: bool
    """Whether these are the days from the one that the reader asked to have apart."""
    amounts: Amounts


class ClusterMonth(NamedTuple):
    """What the whole cluster drew in one month, and for how long nothing was measured."""

    month: str
    unmetered_seconds: float
    amounts: Amounts


_CLUSTER_FIELDS = ("joules", "cost", "unpriced_joules", "co2_grams", "unrated_joules")


def _adding(table: str, keys: int, fields: tuple[str, ...]) -> str:
    """Return the statement that adds a row's values to those that the table has under its keys."""
    sums = ", ".join(f"{field} = {field} + excluded.{field}" for field in fields)
    return f"INSERT INTO {table} VALUES ({', '.join('?' * (keys + len(fields)))}) ON CONFLICT DO UPDATE SET {sums}"


_ADD_TO_JOBS = _adding("jobs", 3, Amounts._fields)
_ADD_TO_CLUSTER = _adding("cluster", 1, ("unmetered_seconds", *_CLUSTER_FIELDS))


class Ledger:
    """Writes the ledger from one thread at a time. A method that raises HistoryError has written nothing."""

    def __init__(self, data: Path) -> None:
        self._path = data / FILE
        with schema.history_errors(self._path):
            self._db = database.open_db(
                self._path, MIGRATIONS, synchronous="NORMAL", application_id=APPLICATION_ID, verify=False
            )

    def book(self, day: date, engine: str, uses: Mapping[Payer, Use], totals: Totals | None, speed: float = 1) -> None:
        """Book on this day what the sums have grown by. `speed` is that of the site's clock, beside the engine's.

        A new ledger begins with the sums as they are, since it cannot tell on which days they grew. A sum that has
        fallen was restored or reset, and is followed from its new value.
        """
        with schema.history_errors(self._path), database.transaction(self._db) as db:
            rows = db.execute("SELECT * FROM booked_uses WHERE engine = ?", (engine,))
            booked = {Payer(owner, account): Use(*use) for _, owner, account, *use in rows}
            stored = db.execute("SELECT totals FROM booked_totals").fetchone()
            before = Totals.model_validate_json(stored[0]) if stored else None
            totals = totals or before or Totals()
            if before is not None:
                uses = self._book_growth(day, _Period.between(before, totals), booked, uses, speed)
            changed = ((engine, *payer, *use) for payer, use in uses.items() if use != booked.get(payer))
            db.executemany("REPLACE INTO booked_uses VALUES (?, ?, ?, ?, ?, ?, ?)", changed)
            gone = ((engine, *payer) for payer in booked.keys() - uses.keys())
            db.executemany("DELETE FROM booked_uses WHERE engine = ? AND owner = ? AND account = ?", gone)
            if totals != before:
                db.execute("REPLACE INTO booked_totals VALUES (1, ?)", (totals.model_dump_json(),))

    def book_cloud(self, day: date, usd_by_job: Mapping[str, float], payer_of: Callable[[str], Payer]) -> None:
        """Book on this day what the jobs' cloud costs have grown by. Call it before `book`, which ends a first booking.

        After a crash the cloud charges its last moments again, so a cost counts only where it passes its highest.
        """
        with schema.history_errors(self._path), database.transaction(self._db) as db:
            booked = dict(db.execute("SELECT job, usd FROM booked_cloud"))
            grown = {job: usd for job, usd in usd_by_job.items() if usd > booked.get(job, 0.0)}
            if db.execute("SELECT 1 FROM booked_totals").fetchone():
                for job, usd in grown.items():
                    growth = Amounts(cloud_usd=usd - booked.get(job, 0.0))
                    db.execute(_ADD_TO_JOBS, (day.isoformat(), *payer_of(job), *growth))
            db.executemany("REPLACE INTO booked_cloud VALUES (?, ?)", grown.items())
            db.executemany("DELETE FROM booked_cloud WHERE job = ?", zip(booked.keys() - usd_by_job.keys()))

    def _book_growth(
        self, day: date, period: "_Period", booked: Mapping[Payer, Use], uses: Mapping[Payer, Use], speed: float
    ) -> dict[Payer, Use]:
        """Add to the day's rows, and return how far each use is now booked. Energy waits for the next sample."""
        reached = {}
        for payer, use in uses.items():
            old = booked.get(payer, Use())
            if not period.metered_seconds:
                use = use._replace(
                    joules=min(old.joules, use.joules), card_joules=min(old.card_joules, use.card_joules)
                )
            reached[payer] = use
            if use != old:
                growth = Use._make(max(0.0, now - then) * speed for now, then in zip(use, old, strict=True))
                self._db.execute(_ADD_TO_JOBS, (day.isoformat(), *payer, *period.priced(growth)))
        if period.metered_seconds:
            values = (getattr(period.cluster, field) for field in _CLUSTER_FIELDS)
            self._db.execute(_ADD_TO_CLUSTER, (day.isoformat(), period.unmetered_seconds, *values))
        return reached


class _Period(NamedTuple):
    """What the site's totals have grown by between two bookings."""

    cluster: Amounts = Amounts()
    metered_seconds: float = 0.0
    unmetered_seconds: float = 0.0

    @classmethod
    def between(cls, before: Totals, after: Totals) -> "_Period":
        if after.metered_seconds <= before.metered_seconds:
            return cls()
        seconds = after.metered_seconds - before.metered_seconds, after.unmetered_seconds - before.unmetered_seconds
        return cls(_amounts(after).minus(_amounts(before)), *(max(0.0, each) for each in seconds))

    def priced(self, use: Use) -> Amounts:
        """Return the use with its share of the cluster's money and CO2, less the energy that no meter saw."""
        if not self.cluster.joules:
            return Amounts(use.core_seconds, use.gpu_seconds)
        seen = self.metered_seconds / (self.metered_seconds + self.unmetered_seconds)
        share = self.cluster.with_energy_times(seen * use.joules / self.cluster.joules)
        return share._replace(
            core_seconds=use.core_seconds, gpu_seconds=use.gpu_seconds, card_joules=seen * use.card_joules
        )


def _amounts(totals: Totals) -> Amounts:
    return Amounts(
        joules=totals.cluster_joules,
        cost=totals.cost - totals.credit,
        unpriced_joules=totals.unpriced_joules,
        co2_grams=totals.co2_grams,
        unrated_joules=totals.unrated_joules,
    )


def read_months(data: Path, start: date, end: date, recent_from: date) -> tuple[list[JobsMonth], list[ClusterMonth]]:
    """Return the sums of the days from `start` until before `end`, in months that begin on the same day as `start`.

    Any process may call this while the host runs. It may raise HistoryError.
    """
    if not (data / FILE).exists():
        return [], []
    month, within = "strftime('%Y-%m', day, :shift)", "day >= :start AND day < :end"
    values = {"shift": f"-{start.day - 1} days", "start": str(start), "end": str(end), "recent": str(recent_from)}
    with _reading(data / FILE) as db:
        sums = ", ".join(f"sum({field})" for field in Amounts._fields)
        sql = f"SELECT {month}, owner, account, day >= :recent, {sums} FROM jobs WHERE {within} GROUP BY 1, 2, 3, 4"
        rows = db.execute(sql, values)
        jobs = [JobsMonth(row[0], Payer(*row[1:3]), bool(row[3]), Amounts(*row[4:])) for row in rows]
        sums = ", ".join(f"sum({field})" if field in _CLUSTER_FIELDS else "0.0" for field in Amounts._fields)
        rows = db.execute(
            f"SELECT {month}, sum(unmetered_seconds), {sums} FROM cluster WHERE {within} GROUP BY 1", values
        )
        return jobs, [ClusterMonth(row[0], row[1], Amounts(*row[2:])) for row in rows]


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    with schema.history_errors(path), closing(database.connect(path, "ro")) as db:
        db.execute("BEGIN")
        database.read_version(db, path, len(MIGRATIONS), APPLICATION_ID)
        yield db
