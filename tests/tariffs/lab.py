"""Sites, markets and a feed server for the tests of tariffs and reports."""

import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zoneinfo import ZoneInfo

from wattherd.series.intervals import IntervalSeries
from wattherd.site import parse_site
from wattherd.tariffs.market import Market

BERLIN = ZoneInfo("Europe/Berlin")
HOUR, DAY = 3600, 86400
SITE = """
[site]
name = "Lab"
timezone = "Europe/Berlin"
sample_seconds = 60
idle_minutes = 2
[[meters]]
name = "office"
measures = "office"
[[nodes]]
name = "pc[1-4]"
cores = 2
off_watts = 0
idle_watts = 50
full_watts = 250
boot_seconds = 60
stop_seconds = 20
[[limits]]
watts = 3000
window_minutes = 15
"""
"""It ends in the limit's table."""
PRICE_FEED = '[[feeds]]\ndriver = "file"\ngives = "price"\npath = "prices.csv"\nper = "kWh"\n'
CARBON_FEED = '[[feeds]]\ndriver = "file"\ngives = "carbon"\npath = "carbon.csv"\n'


def at(text):
    """A time on the lab's clock."""
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


MONDAY = at("2026-03-02")


def site(more="", folder=None):
    return parse_site(SITE + more, folder / "site.toml") if folder else parse_site(SITE + more)


def hourly(values, start=MONDAY):
    return IntervalSeries.of((start + n * HOUR, start + (n + 1) * HOUR, value) for n, value in enumerate(values))


def dips(hours, days=1, low=0.1, high=0.3):
    return [low if hour in hours else high for hour in range(24)] * days


def market(prices, more="", start=MONDAY):
    return Market(site(more + PRICE_FEED), {"price": hourly(prices, start)})


def csv(values, name, start=MONDAY, step=HOUR):
    rows = (f"{datetime.fromtimestamp(start + n * step, BERLIN).isoformat()},{v}\n" for n, v in enumerate(values))
    return f"time,{name}\n{''.join(rows)}"


class FeedServer:
    """On loopback. `reply` is given the path with its query, and gives a status, bytes, or a value to send as JSON."""

    def __init__(self):
        self.reply, self.asked = lambda path: 404, []
        self.headers = {"Location": "/elsewhere"}
        feed = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                feed.asked.append(self.path)
                reply = feed.reply(self.path)
                body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(reply if isinstance(reply, int) else 200)
                for header in feed.headers.items():
                    self.send_header(*header)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def table(self, driver, keys=""):
        return f'[[feeds]]\ndriver = "{driver}"\nurl = "{self.url}"\n{keys}\n'

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def awattar(start, prices):
    edges = [1000 * int(start + n * HOUR) for n in range(len(prices) + 1)]
    rows = [
        {"start_timestamp": edges[n], "end_timestamp": edges[n + 1], "marketprice": price, "unit": "Eur/MWh"}
        for n, price in enumerate(prices)
    ]
    return {"object": "list", "data": rows}
