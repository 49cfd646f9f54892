"""The part of the tour that runs beside the main host: commands that need no host, or one of their own."""

import json
import shlex

from tests.released.lab import SITE

LOAD = "time,watts\n" + "".join(f"2026-03-02T{8 + n // 4:02}:{n % 4 * 15:02}:00Z,{900 + 97 * n}\n" for n in range(12))
JOBS = "".join(f"{n} {600 * n} 0 600 1 -1 -1 1 900 -1 1 1 1 1 1 1 -1 -1\n" for n in range(1, 4))
PRICES = """\
type,region,zone,spot_usd_per_hour,on_demand_usd_per_hour,vcpus,memory_gib,arch
c7g.large,eu-west-1,eu-west-1a,0.03,0.08,2,4,arm64
"""
OFFICE_METER = '[[meters]]\nname = "mains"\nmeasures = "office"\ndriver = "command"\ncommand = ["echo", "100"]\n'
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


def take_side_tour(see):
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
    for field in (".pi", ".pi_error"):
        see.fields["wattherd demo --json"][field].add("null")  # as it is until a task has ended

    observations = [{"time": 1767225600 + 10 * n, "watts": {"office": 100}} for n in range(30)]
    observations[10]["nodes"] = {"pc1": "running"}
    for line in lab.cli("decide", input="\n".join(map(json.dumps, observations))).splitlines():
        see.note("wattherd decide", json.loads(line))
    _calibrate(see)


def _calibrate(see):
    lab, hot = see.lab, see.lab.folder / "hot"

    def plug():
        is_off = lab.api("GET", "/api/status")["nodes"][0]["state"] == "stopped"
        if is_off:
            hot.unlink(missing_ok=True)
        return 3 if is_off else 120 if hot.exists() else 40

    lab.write_site(SITE.replace('measures = "office"', 'measures = "nodes"').replace("pc[1-3]", "pc1") + OFFICE_METER)
    lab.meter.watts = 3
    lab.start()
    lab.meter.watts = plug
    see.cli("node calibrate", "pc1", "--seconds", "0.6", "--load", f"touch {shlex.quote(str(hot))}; sleep 600")
