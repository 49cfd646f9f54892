"""The ledger, and the statement that the API, the page and the CSV file make of it."""

import csv
import io
import math
from datetime import date

import pytest

from tests.web.standin import NOON, SITE, Web
from wattherd.store.records import HistoryError, Sample
from wattherd.store.totals import Totals
from wattherd.store.usage import FILE, Ledger
from wattherd_scheduler.api.usage import Payer, Use

HOUR, KWH = 3600, 3.6e6
ADA, BOB = Payer("ada", "grant7"), Payer("bob", "")
BILL = '\n[tariff]\ncurrency = "EUR"\nprice_per_kwh = 0.2\n[tariff.demand]\nper_kw_month = 10\nfirst_day = 15\n'


class Books:
    """The sums that an engine and the totals keep, and a ledger that is opened anew for each booking."""

    def __init__(self, web):
        self.web, self.uses, self.totals, self.time = web, {}, Totals(), NOON
        self.book()

    def hour(self, day, cluster_kw, uses, price=0.2, carbon=100):
        self.totals = self.totals.plus(Sample(self.time, HOUR, 500, 1000 * cluster_kw, 0), price, 0, carbon)
        self.time += HOUR
        self.use(uses)
        self.book(day)

    def use(self, uses):
        self.uses |= {payer: self.uses.get(payer, Use()).plus(use) for payer, use in uses.items()}

    def book(self, day="2026-03-01", engine="builtin"):
        Ledger(self.web.host.data).book(date.fromisoformat(day), engine, self.uses, self.totals)

    def rows(self, *fields, visitor=None, **query):
        reply = (visitor or self.manager).client.get("/api/usage", query_string=query)
        assert reply.status_code == 200, reply.text
        self.notes = " ".join(reply.json["notes"])
        return [
            tuple(round(v, 6) if isinstance(v, float) else v for v in map(row.get, fields))
            for row in reply.json["rows"]
        ]


@pytest.fixture
def books(tmp_path):
    made = Books(Web(tmp_path, SITE + BILL))
    made.manager = made.web.as_("manager")
    return made


def test_the_bills_months_add_up_to_the_cluster_at_the_prices_of_their_hours(books):
    books.hour("2026-02-14", 10, {ADA: Use(8 * HOUR, 2 * HOUR, 6 * KWH, 4 * KWH)}, price=0.1)
    books.hour("2026-02-15", 4, {ADA: Use(HOUR, 0, KWH), BOB: Use(2 * HOUR, 0, 2 * KWH)}, price=0.5, carbon=300)
    books.hour("2026-03-01", 1, {BOB: Use(HOUR, 0, KWH)}, price=-0.1)
    fields = ("month", "kind", "user", "account", "core_hours", "gpu_hours", "kwh", "estimated_kwh", "cost", "co2_kg")
    assert books.rows(*fields) == [
        ("2026-02", "jobs", "ada", "grant7", 1, 0, 1, 1, 0.5, 0.3),
        ("2026-02", "jobs", "bob", "", 3, 0, 3, 3, 0.9, 0.7),
        ("2026-02", "idle", "", "", 0, 0, 1, 1, 0.5, 0.3),
        ("2026-02", "cluster", "", "", 4, 0, 5, 5, 1.9, 1.3),
        ("2026-01", "jobs", "ada", "grant7", 8, 2, 6, 2, 0.6, 0.6),
        ("2026-01", "idle", "", "", 0, 0, 4, 4, 0.4, 0.4),
        ("2026-01", "cluster", "", "", 8, 2, 10, 6, 1.0, 1.0),
    ]
    assert "day 15" in books.notes
    by_account = [("jobs", "grant7", 7), ("others", "", 3), ("idle", "", 5), ("cluster", "", 15)]
    assert books.rows("kind", "account", "kwh", by="Account", account="grant7") == by_account
    assert books.rows("kwh", by="", from_month="2026-1", to_month="2026-01") == [(6,), (4,), (10,)]


def test_jobs_that_claim_more_than_the_meter_saw_get_less_and_idle_is_never_below_zero(books):
    books.hour("2026-03-01", 3, {ADA: Use(HOUR, 0, 4 * KWH), BOB: Use(HOUR, 0, 2 * KWH)})
    assert books.rows("core_hours", "kwh", "cost") == [(1, 2, 0.4), (1, 1, 0.2), (0, 0, None), (2, 3, 0.6)]


def test_what_had_no_price_or_no_meter_is_said_and_not_shown_as_zero(books):
    books.hour("2026-03-01", 2, {ADA: Use(HOUR, 0, KWH)}, price=math.nan, carbon=math.nan)
    assert books.rows("cost", "unpriced_kwh", "co2_kg", "unrated_kwh")[0] == (None, 1, None, 1)
    books.use({ADA: Use(HOUR, 0, KWH)})
    books.book()
    books.time += HOUR
    books.hour("2026-03-01", 2, {ADA: Use(HOUR, 0, KWH)}, carbon=math.nan)
    assert books.rows("core_hours", "kwh", "cost", "unpriced_kwh")[0] == (3, 2, 0.2, 1)
    for words in ("No price was known for 50.0%", "give carbon_g_per_kwh", "For 60 min the host was stopped"):
        assert words in books.notes


def test_nothing_counts_twice_or_is_taken_back_whatever_is_reset(books):
    books.hour("2026-03-01", 2, {ADA: Use(5 * HOUR, 0, KWH)})
    books.book()
    builtin, books.uses = books.uses, {}
    books.book(engine="slurm")
    books.uses = builtin
    books.book()
    assert books.rows("core_hours", "kwh") == [(5, 1), (0, 1), (5, 2)]
    books.uses, books.totals = {}, Totals()
    books.book()
    books.hour("2026-03-01", 2, {ADA: Use(HOUR, 0, KWH)})
    assert books.rows("core_hours", "kwh") == [(6, 2), (0, 2), (6, 4)]
    for path in books.web.host.data.glob(f"{FILE}*"):
        path.unlink()
    books.book()
    assert books.rows("kwh") == []


def test_a_jobs_cloud_cost_is_booked_once_though_a_crash_takes_it_back_for_a_while(books):
    for day, costs in [(1, {"1": 2.0}), (2, {"1": 1.5, "2": 1.0}), (20, {"1": 3.0, "2": 1.0}), (21, {"2": 1.0})]:
        Ledger(books.web.host.data).book_cloud(date(2026, 2, day), costs, {"1": ADA, "2": BOB}.get)
    rows = [row[1:] for row in books.rows("kind", "month", "user", "cloud_usd") if row[0] == "jobs"]
    assert rows == [("2026-02", "ada", 1), ("2026-01", "ada", 2), ("2026-01", "bob", 1)]
    assert "≈$3.00" in books.manager.client.get("/usage").text


def test_people_see_their_own_jobs_and_not_those_of_an_earlier_user_of_their_name(books, monkeypatch):
    books.hour("2026-02-20", 4, {ADA: Use(7 * HOUR, 0, KWH)})
    books.hour("2026-03-02", 4, {ADA: Use(HOUR, 0, KWH), Payer("bob", "s3cr3t"): Use(HOUR, 0, KWH)})
    ada = books.web.as_("user", "ada")
    with books.web.accounts.database.write() as db:
        db.execute("REPLACE INTO name_uses VALUES ('ada', ?)", (NOON - 5 * 86400,))
    rows = books.rows("kind", "user", "core_hours", "kwh", visitor=ada)
    assert rows == [("jobs", "ada", 1, 1), ("others", "", 8, 2), ("idle", "", 0, 5), ("cluster", "", 9, 8)]
    assert books.rows("kind", visitor=ada, account="s3cr3t") == books.rows("kind", visitor=ada, account="other")
    assert ada.client.get("/api/usage?user=bob").status_code == 403
    for path in ("/usage", "/api/usage.csv"):
        assert "s3cr3t" in books.manager.client.get(path).text
        assert "grant7" in (text := ada.client.get(path).text)
        assert "s3cr3t" not in text


def test_names_stay_text_in_the_spreadsheet_and_on_the_page_and_a_columns_sum_is_the_clusters(books):
    names = {"=1+1": "'=1+1", "a;@b": "a;'@b", "007": "'007", "1E5": "'1E5", "3-4": "'3-4", "4711": "4711"}
    names |= {name: name for name in ('<b>"ü", x', "grant7", "T2", "May", "marine-2")}
    names |= {name: f"'{name}" for name in ("$5", "(5)", "5€", "1 PM", "Jan 5", "MARCH1", "TRUE", "2026-01-02T03:04")}
    books.hour("2026-03-01", 30, {Payer("ada", name): Use(0.036, 0, KWH) for name in names})
    text = books.manager.client.get("/api/usage.csv").data.decode("utf-8-sig")
    assert ',"a;\'@b",0.000010,' in text
    rows = list(csv.DictReader(io.StringIO(text)))
    assert {row["account"] for row in rows if row["kind"] == "jobs"} == set(names.values())
    assert (rows[0]["core_hours"], rows[0]["currency"]) == ("0.000010", "EUR")
    assert sum(float(row["kwh"]) for row in rows) == 30
    page = books.manager.client.get("/usage").text
    assert "&lt;b&gt;" in page
    assert "≈0.20 EUR" in page


@pytest.mark.parametrize(
    ("query", "cure"),
    [
        ("from_month=March", "such as 2026-01"),
        ("from_month=2026-05&to_month=2026-04", "is after the last"),
        ("by=node", "user, acc"),
    ],
)
def test_a_bad_question_gets_its_cure(books, query, cure):
    reply = books.manager.client.get(f"/api/usage?{query}")
    assert (reply.status_code, cure in reply.text) == (400, True)
    assert cure in books.manager.client.get(f"/usage?{query}").text


def test_a_damaged_ledger_is_named_and_left_as_it_is(tmp_path):
    web = Web(tmp_path)
    (web.host.data / FILE).write_bytes(b"x" * 5000)
    with pytest.raises(HistoryError, match=r"restore --only usage\.db"):
        Ledger(web.host.data)
    assert web.as_("manager").client.get("/api/usage").status_code == 503
    assert (web.host.data / FILE).read_bytes() == b"x" * 5000
