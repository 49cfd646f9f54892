"""`report --sweep` on a synthetic year of quarter hours with 20 nodes: its time, and its error beside whole runs.

The whole runs are of the present limit and the recommended one, on every sample of the year. Each takes minutes.

    python benchmarks/sweep.py [--days 365] [--seed 1] [--no-whole]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

START = 1767571200.0
"""A Monday's midnight in UTC."""
LIMIT_WATTS = 10_000
KINDS = [("old", 7, 1.0, 95, 260, 150), ("mid", 7, 2.2, 70, 290, 180), ("new", 6, 4.5, 120, 450, 210)]
TARIFF = '[tariff]\ncurrency = "EUR"\nprice_per_kwh = 0.2\n[tariff.demand]\nper_kw_month = 12\n'
FIGURES = ("work", "kwh", "peak_watts", "cost_per_year", "demand_cost_per_year")


def site(limit_watts: float, office_max_watts: float | None = None) -> str:
    groups = [
        f'[[nodes]]\nname = "{name}[1-{nodes}]"\ncores = 8\nspeed = {speed}\noff_watts = 8\n'
        f"idle_watts = {idle}\nfull_watts = {full}\nboot_seconds = {boot}\nstop_seconds = 25\n"
        for name, nodes, speed, idle, full, boot in KINDS
    ]
    settings = '[site]\ntimezone = "UTC"\n' + (f"office_max_watts = {office_max_watts}\n" if office_max_watts else "")
    meter = '[[meters]]\nname = "mains"\nmeasures = "building"\n'
    return f"{settings}{meter}[[limits]]\nwatts = {limit_watts}\nwindow_minutes = 15\n{''.join(groups)}{TARIFF}"


def office(days: int, seed: int) -> str:
    """Return the CSV of an office with working days, cooling in summer, weather, and appliances that come and go."""
    dice, day = np.random.default_rng(seed), np.arange(days * 96) / 96
    working = np.clip(2 * np.sin((day % 1 - 0.3) / 0.5 * np.pi), 0, 1) * (day % 1 > 0.3) * (day % 7 < 5)
    weather = np.interp(day, np.arange(days + 1), dice.normal(0, 0.25, days + 1))
    cooling = np.clip(weather - np.cos(2 * np.pi * day / 365), 0, None)
    appliances = 1500 * (dice.random(len(day)) < 0.02 + 0.1 * working)
    watts = (2000 + working * (3500 + 3000 * cooling) + appliances) * dice.normal(1, 0.04, len(day))
    rows = (f"{datetime.fromtimestamp(START + 900 * n, UTC).isoformat()},{w:.0f}\n" for n, w in enumerate(watts))
    return "time,watts\n" + "".join(rows)


def run(folder: Path, site_text: str, *command: str) -> tuple[dict, float]:
    """Return a command's JSON, and the seconds of processor time that its process took."""
    (folder / "site.toml").write_text(site_text)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    line = [sys.executable, "-m", "wattherd", *command, "--site", "site.toml", "--load", "load.csv", "--json"]
    printed = subprocess.run(line, cwd=folder, capture_output=True, check=True).stdout
    return json.loads(printed), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--whole", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "load.csv").write_text(office(options.days, options.seed))
        report, seconds = run(folder, site(LIMIT_WATTS), "report", "--sweep")
        trials = report["sweep"]["trials"]
        hours = sum(trial["estimate"]["played_hours"] for trial in trials if trial["estimate"])
        print(f"report --sweep: {seconds:.1f} s for {len(trials)} limits, with {hours:.0f} hours played", flush=True)
        for trial in trials if options.whole else ():
            if trial["present"] or trial["recommended"]:
                whole, seconds = run(folder, site(trial["limit_watts"], trial["office_max_watts"]), "simulate")
                print(f"{trial['limit_watts']:.0f} W: the whole run takes {seconds:.0f} s")
                for key in FIGURES:
                    got, true = trial["figures"][key], whole["ways"]["wattherd"][key]
                    error = f"{got / true - 1:+.2%}" if true else ""
                    print(f"  {key:<21}{got:>12,.1f} estimated {true:>12,.1f} whole {error:>8}", flush=True)


if __name__ == "__main__":
    main()
