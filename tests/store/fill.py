"""A generated history, written as the host would have written it."""

import math

from wattherd.site import parse_site
from wattherd.store.recorder import Recorder
from wattherd.store.records import DecisionRecord, Sample

SITE = parse_site("""
[[meters]]
name = "mains"
measures = "building"
[[limits]]
watts = 6000
window_minutes = 30
[[nodes]]
name = "pc[01-12]"
idle_watts = 100
full_watts = 300
""")
DAY = 86400


def sample(time, seconds):
    working = (time // DAY + 3) % 7 < 5
    office = 1500 + working * 3600 * max(0.0, math.sin((time % DAY / DAY - 0.29) * 2 * math.pi))
    office += 200 * math.sin(time / 700) + 150 * math.sin(time / 97_000)
    cluster = min(3600.0, 5880 - office)
    return Sample(time, seconds, office, cluster, 3600.0, cluster // 300, 6000.0, cluster / 300)


def decisions(start, nodes):
    for n in range(0, DAY, 300):
        yield DecisionRecord(
            start + n, "duty", "", f"{nodes[0]} to {n % 97}%", "The 6 kW limit leaves 2.1 kW for the nodes."
        )
        name = nodes[int(start // DAY + n // 600) % len(nodes)]
        yield DecisionRecord(
            start + n, "stop" if n % 600 else "start", name, "", "The 6 kW limit leaves 2.1 kW for the nodes."
        )


def fill(data, end, days, site=SITE):
    """`days` of history up to `end`: a sample every 10 s for the last week, and every minute before it."""
    data.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(data)
    for back in range(days, 0, -1):
        start, step = int(end) - back * DAY, 10 if back <= 7 else 60
        samples = [sample(time, step) for time in range(start, start + DAY, step)]
        recorder.write([*samples, *decisions(start, list(site.nodes))], site)
    recorder.prune()
    recorder.close()
