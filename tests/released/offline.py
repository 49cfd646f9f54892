"""The part of the tour that needs no host."""

import json

from tests.released.lab import SITE

LOAD = "time,watts\n" + "".join(f"2026-03-02T{8 + n // 4:02}:{n % 4 * 15:02}:00Z,{900 + 97 * n}\n" for n in range(12))
JOBS = "".join(f"{n} {600 * n} 0 600 1 -1 -1 1 900 -1 1 1 1 1 1 1 -1 -1\n" for n in range(1, 4))
PRICES = """\
type,region,zone,spot_usd_per_hour,on_demand_usd_per_hour,vcpus,memory_gib,arch
c7g.large,eu-west-1,eu-west-1a,0.03,0.08,2,4,arm64
"""
SIMULATED_SITE = (
    SITE.replace("sample_seconds = 0.2", "sample_seconds = 10\noffice_max_watts = 2800").replace(
        "watts = 3000", "watts = 3000\nwindow_minutes = 30"
    )
    + """
[tariff]
currency = "EUR"
price_per_kwh = 0.2
carbon_g_per_kwh = 300
demand = { per_kw_month = 10, window_minutes = 30 }
"""
)


def use_offline_commands(see):
    lab = see.lab
    lab.write_site(SIMULATED_SITE)
    for name, text in {"load.csv": LOAD, "jobs.swf": JOBS, "prices.csv": PRICES, "bad.toml": "wrong = 1"}.items():
        (lab.folder / name).write_text(text)
    see.cli("init", "--site", "new.toml")
    see.cli("check")
    see.cli("check", "--site", "bad.toml", status=2)
    see.cli("load", "load.csv")
    see.cli("simulate", "--load", "load.csv")
    see.cli("report", "--load", "load.csv", "--jobs", "jobs.swf", "--slack-hours", "1")
    see.cli("cloud advise", "--prices", "prices.csv")
    see.cli("service")
    see.cli("slurm take")
    see.cli("node install", "pc1", status=2)
    see.cli("demo", "--seconds", "5", "--no-browser")

    observations = [{"time": 1767225600 + 10 * n, "watts": {"office": 100}} for n in range(30)]
    observations[10]["nodes"] = {"pc1": "running"}
    for line in lab.cli("decide", input="\n".join(map(json.dumps, observations))).splitlines():
        see.note("wattherd decide", json.loads(line))
