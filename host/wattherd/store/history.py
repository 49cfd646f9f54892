"""Reads the history. Any thread or process may do so, while the host runs or not."""

import logging
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from datetime import tzinfo
from functools import partial
from itertools import pairwise
from pathlib import Path

from wattherd.control.messages import PastLoad
from wattherd.series.intervals import DAYS_BACK
from wattherd.series.localtime import DAY, MINUTE, QUARTER
from wattherd.site import Site
from wattherd.store import schema
from wattherd.store.aggregates import TOUCHING, WindowSpec, ceil, floor, mean
from wattherd.store.duty_details import may_concern
from wattherd.store.records import (
    AuditRecord,
    DecisionRecord,
    Energy,
    HistoryError,
    Peaks,
    Point,
    ReadingRecord,
    WindowMean,
)
from wattherd.store.windows import RecordedWindows, limit_during, read_windows

MAX_POINTS = 100_000
MAX_PAST_SAMPLES = 5000
JOULES_PER_KWH = 3.6e6
log = logging.getLogger(__name__)


class History:
    """Answers questions about the past. A period includes `start` and not `end`. Any method may raise HistoryError."""

    def __init__(self, data: Path) -> None:
        self._open = partial(schema.open_for_reading, data / schema.FILE)

    def totals(self, edges: Sequence[float]) -> list[Point]:
        """Return the means between each edge and the next. A stretch in which nothing was measured is left out."""
        steps = {end - start for start, end in pairwise(edges)}
        with self._open() as db:
            for step, table in schema.ROLL_UPS.items():
                if steps == {step} and edges[0] % step == 0:
                    sql = f"SELECT * FROM {table} WHERE time >= ? AND time < ? ORDER BY time"
                    return list(map(Point._make, db.execute(sql, (edges[0], edges[-1]))))
            return [point for start, end in pairwise(edges) if (point := mean(db, start, end))]

    def series(self, start: float, end: float, points: int) -> list[Point]:
        """Return the means of at most `points` even steps, and one more where the period does not begin on a step."""
        if end <= start:
            return []
        step = (end - start) / max(1, min(points, MAX_POINTS))
        step = ceil(step, next((unit for unit in (QUARTER, MINUTE) if step > unit / 2), 1))
        inner = range(int(floor(start, step) + step), int(ceil(end, step)), int(step))
        return self.totals([start, *inner, end])

    def energy(self, start: float, end: float) -> Energy:
        for point in self.totals([start, end]):
            kwh = point.seconds / JOULES_PER_KWH
            return Energy(point.office * kwh, point.cluster * kwh, point.uncontrolled * kwh, point.seconds)
        return Energy(0.0, 0.0, 0.0, 0.0)

    def peaks(self, start: float, end: float, window_minutes: float, rolling: bool = False) -> Peaks | None:
        """Return the highest windows that begin in the period, which should begin and end on a quarter of an hour.

        Peaks are kept for windows of 0, 15, 30 and 60 minutes, and for those of the site's limits and its bill.
        """
        with self._open() as db:
            found = [_peak(db, series, window_minutes, rolling, start, end) for series in Peaks._fields]
        return Peaks(*filter(None, found)) if all(found) else None

    def windows(self, start: float, end: float, spec: WindowSpec, zone: tzinfo) -> RecordedWindows:
        """Return the windows that begin in the period. Those that were not stored are worked out from the means."""
        with self._open() as db:
            return read_windows(db, spec, zone, start, end)

    def limits_during(self, spans: Sequence[tuple[float, float]]) -> list[float | None]:
        """Return the limit on the building that held throughout each span, or None where there was none."""
        with self._open() as db:
            return [limit_during(db, start, end) for start, end in spans]

    def meter_peak(
        self, meter: str, start: float, end: float, window_minutes: float, rolling: bool = False
    ) -> WindowMean | None:
        """Return the highest window of one meter, for a limit on a phase or a circuit."""
        with self._open() as db:
            return _peak(db, f"meter:{meter}", window_minutes, rolling, start, end)

    def office_load(self, start: float, end: float) -> tuple[list[float], list[float]]:
        """Return times and watts, each holding until the next: as sampled, or by the minute if that is too many."""
        with self._open() as db:
            sql = f"SELECT time, office FROM samples WHERE {TOUCHING} ORDER BY time LIMIT {MAX_POINTS + 1}"
            rows = db.execute(sql, (start, end)).fetchall()
            rows = rows if len(rows) <= MAX_POINTS else []
            sql = "SELECT time, office FROM minutes WHERE time >= ? AND time < ? ORDER BY time"
            rows[:0] = db.execute(sql, (floor(start, MINUTE), floor(rows[0][0], MINUTE) if rows else end))
        return [float(time) for time, _ in rows], [watts for _, watts in rows]

    def past_load(self, start: float, detailed_from: float, end: float) -> list[PastLoad]:
        """Return the load by the quarter of an hour until `detailed_from`, and as sampled from then, oldest first.

        Where the samples are too many, minutes stand for the older ones.
        """
        select, quarters_end = "SELECT time, seconds, office, cluster FROM", floor(detailed_from, QUARTER)
        with self._open() as db:
            sql = f"{select} samples WHERE {TOUCHING} ORDER BY time DESC LIMIT {MAX_PAST_SAMPLES}"
            samples = db.execute(sql, (quarters_end, end)).fetchall()[::-1]
            minutes_end = ceil(samples[0][0], MINUTE) if len(samples) == MAX_PAST_SAMPLES else quarters_end
            sql = f"{select} {{}} WHERE time >= ? AND time < ? ORDER BY time"
            rows = db.execute(sql.format("quarters"), (start, quarters_end)).fetchall()
            rows += db.execute(sql.format("minutes"), (quarters_end, minutes_end))
        for time, seconds, office, cluster in samples:
            if (counted := max(0.0, minutes_end - time)) < seconds:
                rows.append((time + counted, seconds - counted, office, cluster))
        return list(map(PastLoad._make, rows))

    def readings(self, start: float, end: float, meter: str | None = None) -> Iterator[ReadingRecord]:
        sql = "SELECT * FROM readings WHERE time >= ?1 AND time < ?2 AND (?3 IS NULL OR meter = ?3) ORDER BY time"
        with self._open() as db:
            yield from map(ReadingRecord._make, db.execute(sql, (start, end, meter)))

    def last_reading(self, meter: str) -> ReadingRecord | None:
        sql = "SELECT * FROM readings WHERE meter = ? ORDER BY time DESC LIMIT 1"
        with self._open() as db:
            return next(map(ReadingRecord._make, db.execute(sql, (meter,))), None)

    def decisions(
        self,
        start: float,
        end: float,
        before_id: int | None = None,
        limit: int = 100,
        node: str | Collection[str] | None = None,
        switches_only: bool = False,
    ) -> list[DecisionRecord]:
        """Return decisions, the newest first. For the next page, give the last one's id as `before_id`.

        `node` is a name or several, whose starts, stops and changes of duty are wanted.
        """
        nodes = {node} if isinstance(node, str) and node else set(node or ())
        with self._open() as db:
            last = db.execute("SELECT time FROM decisions WHERE id = ?", (before_id,)).fetchone()
            if before_id is not None and not last:
                return []
            until, below = min((end, 0), (last[0], before_id or 0)) if last else (end, 0)
            which = "node != ''" if switches_only else "true"
            if nodes:
                db.create_function("is_wanted", 2, partial(_concerns, nodes))
                which += " AND is_wanted(node, detail)"
            if len(nodes) == 1 and switches_only:
                which = "node = :node"
            sql = (
                f"SELECT * FROM decisions WHERE {which} AND time >= :start AND time <= :until"
                " AND (time < :until OR id < :below) ORDER BY time DESC, id DESC LIMIT :limit"
            )
            values = {"node": min(nodes, default=""), "start": start, "until": until, "below": below, "limit": limit}
            rows = db.execute(sql, values)
            return [entry._replace(dry_run=bool(entry.dry_run)) for entry in map(DecisionRecord._make, rows)]

    def audit(self, before_id: int | None = None, limit: int = 100) -> list[AuditRecord]:
        """Return who changed what, the newest first."""
        sql = "SELECT * FROM audit WHERE ?1 IS NULL OR id < ?1 ORDER BY id DESC LIMIT ?2"
        with self._open() as db:
            return list(map(AuditRecord._make, db.execute(sql, (before_id, limit))))


def _concerns(nodes: set[str], node: str, detail: str) -> bool:
    return node in nodes if node else may_concern(detail, nodes)


def _peak(
    db: sqlite3.Connection, series: str, minutes: float, rolling: bool, start: float, end: float
) -> WindowMean | None:
    sql = (
        "SELECT start, max(watts) FROM peaks WHERE series = ? AND minutes = ? AND rolling = ?"
        " AND quarter > ? AND quarter < ? AND start >= ? AND start < ?"
    )
    found = db.execute(sql, (series, minutes, rolling, start - QUARTER, end, start, end)).fetchone()
    return None if found[1] is None else WindowMean(*found)


def read_past(site: Site, data: Path, now: float, days: int = DAYS_BACK) -> list[PastLoad]:
    """Return the load of the last `days`, and in detail that of every window that may be open.

    It reads the disk, so it is not for the loop's thread. Control does without a history that cannot be read.
    """
    longest = max((WindowSpec(limit.window_minutes).longest_seconds for limit in site.limits), default=0.0)
    try:
        return History(data).past_load(now - days * DAY, now - longest, now)
    except HistoryError as error:
        log.debug("nothing is taken from the history: %s", error)
        return []
