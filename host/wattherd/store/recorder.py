"""Writes the history: `Recorder` stores, rolls up and prunes records, and `HistoryWriter` runs it on a thread."""

import logging
import math
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from wattherd.series.localtime import DAY, HOUR, MINUTE, QUARTER
from wattherd.site import Site
from wattherd.store import schema
from wattherd.store.aggregates import (
    EPSILON_SECONDS,
    TOUCHING,
    SteppedLoad,
    WindowSpec,
    ceil,
    floor,
    mean,
    quarters_without_peaks,
)
from wattherd.store.records import AuditRecord, DecisionRecord, HistoryError, ReadingRecord, Record, Sample
from wattherd.store.schema import ROLL_UPS, HistoryDamaged
from wattherd_scheduler.util.database import transaction

USUAL_WINDOWS = frozenset(map(WindowSpec, (0, 15, 30, 60)))
MAX_TEXT = 4000
HELD_SAMPLES = 3
"""A reading stands for the time since the one before it, if that is at most this many times the usual."""
SLOWEST_METER_SECONDS = 60.0
"""A meter that speaks less often than this is taken to have gaps, unless the site file states its refresh."""

# The history is bounded by rows and not by age, so that a wrong clock cannot empty the history.
MAX_ROWS: Mapping[str, int] = {
    "readings": 1_000_000,
    "samples": 400_000,
    "minutes": 600_000,
    "quarters": 350_000,
    "duties": 300_000,
    "switches": 1_000_000,
    "audit": 100_000,
}
# Windows are up to a day long, and are worked out again from the samples on either side of a new one.
MIN_SAMPLE_SECONDS = 3 * DAY
# A peak that was stored while the oldest samples were still there must not be lowered.
RAISE_PEAK = (
    "INSERT INTO peaks VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (series, minutes, rolling, quarter)"
    " DO UPDATE SET start = excluded.start, watts = excluded.watts WHERE excluded.watts > watts"
)
MAX_WAITING = 200_000
RETRY_SECONDS = 2.0
PRUNE_SECONDS = 3600.0
log = logging.getLogger(__name__)


class Recorder:
    """Writes the history from one thread. A method that raises HistoryError has written nothing."""

    def __init__(self, data: Path) -> None:
        self._path = data / schema.FILE
        self._db = schema.open_for_writing(self._path)
        self._caught_up_to: dict[WindowSpec, float] = {}
        """For each of the site's unusual windows, the time from which its peaks are known to be stored."""

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with schema.history_errors(self._path), transaction(self._db):
            yield

    def write(self, records: Iterable[Record], site: Site) -> None:
        records = list(records)
        with self._writing():
            self._insert("readings", [record for record in records if isinstance(record, ReadingRecord)])
            self._insert("decisions", [_row(record) for record in records if isinstance(record, DecisionRecord)])
            self._insert("audit", [_row(record) for record in records if isinstance(record, AuditRecord)])
            for run in _runs(self._add_samples(record for record in records if isinstance(record, Sample))):
                self._roll_up(*run)
                self._find_peaks(*run, site)

    def catch_up(self, site: Site) -> bool:
        """Work out one earlier day's peaks for a window that is new to the site, and return whether there was one."""
        wanted = _wanted_windows(site)[None]
        self._caught_up_to = {spec: self._caught_up_to.get(spec, math.inf) for spec in wanted - USUAL_WINDOWS}
        for spec, before in self._caught_up_to.items():
            if before == -math.inf:
                continue
            with self._writing():
                (oldest,) = self._db.execute("SELECT coalesce(min(time), 0) FROM samples").fetchone()
                missing = quarters_without_peaks(self._db, spec, floor(oldest, QUARTER), before)
                if missing:
                    since, until = max(oldest, missing[-1] - DAY), missing[-1] + QUARTER
                    self._db.executemany(RAISE_PEAK, self._peak_rows(None, {spec}, since, until, site))
            self._caught_up_to[spec] = floor(since, QUARTER) if missing else -math.inf
            if missing:
                return True
        return False

    def _insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._db.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def _add_samples(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Store and yield the samples whose time is new. Late readings or a clock set back must not count twice."""
        oldest, rolled = self._db.execute(
            "SELECT (SELECT min(time) FROM samples), (SELECT min(time) FROM quarters)"
        ).fetchone()
        closed = oldest + DAY + 2 * HOUR if oldest is not None and rolled + QUARTER <= oldest else 0.0
        for sample in sorted(samples, key=lambda sample: sample.time):
            span = (sample.time + EPSILON_SECONDS, sample.time + sample.seconds - EPSILON_SECONDS)
            taken = self._db.execute(f"SELECT 1 FROM samples WHERE {TOUCHING}", span).fetchone()
            if sample.time >= closed and not taken:
                self._insert("samples", [sample])
                yield sample

    def _roll_up(self, since: float, until: float) -> None:
        for step, finer in ((MINUTE, ()), (QUARTER, (MINUTE,))):
            starts = range(int(floor(since, step)), int(ceil(until, step)), step)
            points = (mean(self._db, start, start + step, finer) for start in starts)
            self._insert(ROLL_UPS[step], [point for point in points if point])

    def _find_peaks(self, since: float, until: float, site: Site) -> None:
        for meter, wanted in _wanted_windows(site).items():
            self._insert("peaks", self._peak_rows(meter, wanted, since, until, site))

    def _peak_rows(
        self, meter: str | None, specs: set[WindowSpec], since: float, until: float, site: Site
    ) -> list[tuple[object, ...]]:
        longest = max(spec.longest_seconds for spec in specs)
        first, last = floor(since - longest, QUARTER), ceil(until, QUARTER)
        return [
            (series, *spec, quarter, *window)
            for series, steps in self._loads(meter, first, last + longest, site).items()
            for spec in specs
            for quarter, window in steps.highest(spec, site.settings.zone).items()
            if first <= quarter < last
        ]

    def _loads(self, meter: str | None, start: float, end: float, site: Site) -> dict[str, SteppedLoad]:
        if meter is None:
            columns = "time, seconds, office + cluster, office + uncontrolled, office"
            rows = self._db.execute(f"SELECT {columns} FROM samples WHERE {TOUCHING} ORDER BY time", (start, end))
            samples = rows.fetchall()
            return {
                series: SteppedLoad([(row[0], row[1], row[column]) for row in samples])
                for column, series in enumerate(("building", "uncontrolled", "office"), 2)
            }
        stated = (each.refresh_seconds or 0.0 for each in site.meters if each.name == meter)
        expected = max([site.settings.sample_seconds, *stated])
        margin = HELD_SAMPLES * max(expected, SLOWEST_METER_SECONDS)
        sql = "SELECT time, watts FROM readings WHERE time >= ? AND time < ? AND meter = ? ORDER BY time"
        readings = self._db.execute(sql, (start - margin, end + margin, meter)).fetchall()
        usual = statistics.median([t1 - t0 for (t0, _), (t1, _) in pairwise(readings)] or [0.0])
        held = HELD_SAMPLES * max(expected, min(usual, SLOWEST_METER_SECONDS))
        steps = [(t0, t1 - t0, watts) for (t0, _), (t1, watts) in pairwise(readings) if t1 - t0 <= held]
        return {f"meter:{meter}": SteppedLoad(steps)}

    def prune(self, max_rows: Mapping[str, int] = MAX_ROWS) -> None:
        """Drop the oldest rows. SQLite uses their space again."""
        recent = f"(SELECT max(time) FROM samples) - {MIN_SAMPLE_SECONDS}"
        places = {"duties": ("decisions", "node = ''"), "switches": ("decisions", "node != ''")}
        with self._writing():
            for kind, rows in max_rows.items():
                table, which = places.get(kind, (kind, "true"))
                edge = f"(SELECT time FROM {table} WHERE {which} ORDER BY time DESC LIMIT 1 OFFSET {rows - 1})"
                edge = f"min({edge}, {recent})" if table == "samples" else edge
                self._db.execute(f"DELETE FROM {table} WHERE {which} AND time < {edge}")
            self._db.execute(f"DELETE FROM peaks WHERE quarter < (SELECT min(time) FROM quarters) - {DAY}")


def _wanted_windows(site: Site) -> dict[str | None, set[WindowSpec]]:
    """Return the windows whose peaks are stored, for each meter that has a limit and, under None, for the building."""
    specs: dict[str | None, set[WindowSpec]] = defaultdict(set, {None: set(USUAL_WINDOWS)})
    billed = [site.tariff.demand.window] if site.tariff and site.tariff.demand else []
    for limit in (*site.limits, *billed):
        specs[limit.meter].add(WindowSpec(limit.window_minutes, limit.rolling))
    return specs


def _row(record: DecisionRecord | AuditRecord) -> list[object]:
    """Return the record's row, with its id left to SQLite and its text cut to size and fit for UTF-8."""
    fields = (f[:MAX_TEXT].encode(errors="replace").decode() if isinstance(f, str) else f for f in record[:-1])
    return [*fields, None]


def _runs(samples: Iterable[Sample]) -> list[tuple[float, float]]:
    """Return the stretches of time that the samples cover, small gaps aside."""
    runs: list[tuple[float, float]] = []
    for sample in samples:
        joined = runs and sample.time - runs[-1][1] < QUARTER
        runs.append((runs.pop()[0] if joined else sample.time, sample.time + sample.seconds))
    return runs


class HistoryWriter:
    """Writes records in batches, so that no caller waits for the disk. Those that cannot be written wait in memory."""

    def __init__(self, data: Path, site: Callable[[], Site]) -> None:
        self.error = ""
        """It says why the history is not being written, and is empty while it is."""
        self._data, self._site = data, site
        self._recorder: Recorder | None = None
        self._waiting: list[Record] = []
        self._put_count = self._written_count = 0
        self._hurry = self._closing = False
        self._changed = threading.Condition()
        self._next_prune = 0.0
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def put(self, records: Iterable[Record]) -> None:
        """Queue records. When too many wait, the audit log's are the last to be dropped."""
        with self._changed:
            self._waiting += records
            self._put_count += 1
            if len(self._waiting) > MAX_WAITING:
                half = MAX_WAITING // 2
                notes = [record for record in self._waiting[:-half] if isinstance(record, AuditRecord)]
                self._waiting[:-half] = notes[-half // 2 :]

    def flush(self, timeout: float) -> None:
        """Wait until all that was put is written, or cannot be."""
        with self._changed:
            wanted, self._hurry = self._put_count, not self.error
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._written_count >= wanted or self.error, timeout)

    def close(self, timeout: float) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(timeout)

    def _run(self) -> None:
        pause, last = 0.0, False
        while not last:
            with self._changed:
                self._changed.wait_for(lambda: self._hurry or self._closing, pause)
                records, put_count, last = self._waiting, self._put_count, self._closing
                self._waiting, self._hurry = [], False
            began = time.thread_time()
            try:
                self._write(records)
            except HistoryError as error:
                self._fail(str(error), records)
                if isinstance(error, HistoryDamaged):
                    return  # with the connection open, since closing it would write to the file
                pause = RETRY_SECONDS
                continue
            except Exception:
                log.exception("%d records were dropped", len(records))
                self._fail("some records could not be written; see the host's log", [])
                pause = RETRY_SECONDS
                continue
            # Roll-ups cost more where samples are dense; writing less often keeps them to a small share of a core.
            pause = min(10.0, max(0.25, 20 * (time.thread_time() - began))) if self._written_count else 0.25
            with self._changed:
                self.error, self._written_count = "", put_count
                self._changed.notify_all()
        if self._recorder:
            self._recorder.close()

    def _write(self, records: list[Record]) -> None:
        self._recorder = self._recorder or Recorder(self._data)
        if records:
            self._recorder.write(records, self._site())
            records.clear()
        if not self._closing:
            self._recorder.catch_up(self._site())
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + PRUNE_SECONDS
            self._recorder.prune()

    def _fail(self, error: str, records: list[Record]) -> None:
        with self._changed:
            self._waiting[:0] = records
            self.error = error
            self._changed.notify_all()
