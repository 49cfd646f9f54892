"""Records of what a version offers, their files, and their comparison.

A record is `{subject: {item: {fact, ...}}}`. In its file, subjects that have the same items share them:

    wattherd node off
    wattherd node on
      --hours: default 24.0 | takes 1
"""

from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).with_name("records")
HEADER = "# What the release offers. Written by `python -m tests.released.record`; never edit it to make a test pass.\n"
REQUIRED = "required"
"""The one fact that a later version may drop, and may not add."""


def write_record(name, record):
    subjects_by_body = defaultdict(list)
    for subject, items in sorted(record.items()):
        lines = (f"  {item}: {' | '.join(sorted(facts))}" if facts else f"  {item}" for item, facts in items.items())
        subjects_by_body["".join(f"{line}\n" for line in sorted(lines))].append(f"{subject}\n")
    blocks = ("".join(subjects) + body for body, subjects in subjects_by_body.items())
    (FOLDER / f"{name}.txt").write_text("\n".join([HEADER, *blocks]), encoding="utf-8")
    assert read_record(name) == record, f"something in {name} has a separator in it"


def read_record(name):
    record = {}
    for block in (FOLDER / f"{name}.txt").read_text(encoding="utf-8").split("\n\n")[1:]:
        lines = block.splitlines()
        pairs = (line.strip().partition(": ") for line in lines if line.startswith(" "))
        items = {item: set(facts.split(" | ")) - {""} for item, _, facts in pairs}
        record |= {subject: items for subject in lines if not subject.startswith(" ")}
    assert record, f"the record {name} is empty"
    return record


def keeps_facts(released, today):
    return released - {REQUIRED} <= today


def keeps_json_type(released, today):
    """A value that is not known is null, so null is wrong only where it is all that is left of a sure value."""
    if today == {"null"}:
        return "null" in released
    return released == {"null"} or today - {"null"} <= released


def find_breaks(released, today, keeps=keeps_facts):
    """List what would break a program that was written against `released`. Additions break nothing."""
    breaks = [f"{subject} is gone" for subject in released if subject not in today]
    for subject in sorted(released.keys() & today.keys()):
        before, now = released[subject], today[subject]
        for item, facts in before.items():
            if item not in now:
                breaks.append(f"{subject}: {item} is gone")
            elif not keeps(facts, now[item]):
                breaks.append(f"{subject}: {item} was {sorted(facts)}, and is {sorted(now[item])}")
        for item, facts in now.items():
            method = item.partition("(")[0] if "(" in item else ""
            if REQUIRED in facts - before.get(item, set()) and (not method or method in before):
                breaks.append(f"{subject}: {item} is now required")
    return breaks


def assert_kept(name, today):
    breaks = find_breaks(read_record(name), today)
    assert not breaks, "\n".join(breaks)
