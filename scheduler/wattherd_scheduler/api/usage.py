"""What jobs have used, summed by owner and account.

An engine adds to these sums in the transaction that stores the jobs' own progress, so a crash loses or keeps both.
The sums only grow, and outlast the jobs. The host books their growth by day.
"""

import operator
import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

USAGE_TABLE = """
CREATE TABLE usage (
    owner TEXT, account TEXT, core_seconds REAL, gpu_seconds REAL, joules REAL, card_joules REAL,
    PRIMARY KEY (owner, account)
) WITHOUT ROWID
"""
_ADD = """
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    core_seconds = core_seconds + excluded.core_seconds, gpu_seconds = gpu_seconds + excluded.gpu_seconds,
    joules = joules + excluded.joules, card_joules = card_joules + excluded.card_joules
"""


class Payer(NamedTuple):
    """Whom a job's use is counted to. The account is empty for a job that names none."""

    owner: str
    account: str


class Use(NamedTuple):
    """Run time, which leaves out the time asleep, and energy."""

    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    joules: float = 0.0
    card_joules: float = 0.0
    """The part of `joules` that cards have measured."""

    def plus(self, other: "Use") -> "Use":
        return Use._make(map(operator.add, self, other))


def add_usage(db: sqlite3.Connection, uses: Mapping[Payer, Use]) -> None:
    db.executemany(_ADD, ((*payer, *use) for payer, use in uses.items() if any(use)))


def read_usage(db: sqlite3.Connection) -> dict[Payer, Use]:
    return {Payer(owner, account): Use(*use) for owner, account, *use in db.execute("SELECT * FROM usage")}
