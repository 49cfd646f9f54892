"""Price and carbon files, as markets publish them and as people save them."""

from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import pytest

from tests.helpers import SHARED
from tests.tariffs.lab import BERLIN, DAY, HOUR, MONDAY, PRICE_FEED, at, csv, site
from wattherd.errors import UserError
from wattherd.tariffs.feeds import open_source, past_market

START = at("2024-10-26")
PRICES = [round(n * 37 % 101 - 20.25, 2) for n in range(73)]
"""Three days, of which the second has 25 hours."""
ROWS = [(datetime.fromtimestamp(START + n * HOUR, BERLIN), price) for n, price in enumerate(PRICES)]
ONE = timedelta(hours=1)


def lines(head, row, rows=ROWS):
    return "\n".join([head, *(row(time, price) for time, price in rows)]) + "\n"


def comma(price):
    return str(price).replace(".", ",")


PLAIN = csv(PRICES, "value", START)
SAVED = {
    "plain": PLAIN.encode(),
    "notepad": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "no header": PLAIN.partition("\n")[2].encode(),
    "typeset minus": PLAIN.replace(",-", ",−").encode(),
    "newest first": lines("time,price", lambda t, p: f"{t.isoformat()},{p}", ROWS[::-1]).encode(),
    "epoch": lines("unix_seconds,price", lambda t, p: f"{t.timestamp():.0f},{p}").encode(),
    "euro signs": lines("Zeit;Preis", lambda t, p: f"{t:%d.%m.%Y %H:%M};{comma(p)} €").encode("cp1252"),
    "accounting": lines(
        "time,price", lambda t, p: f"{t:%m/%d/%Y %I:%M %p},{f'(${-p})' if p < 0 else f'${p}'}"
    ).encode(),
    "a sign after the currency": lines("time,price", lambda t, p: f"{t.isoformat()},€{p}").encode(),
    "a currency's code": lines("time;price", lambda t, p: f"{t.isoformat()};EUR {comma(p)}").encode(),
    "brackets after the currency": lines(
        "time,price", lambda t, p: f"{t.isoformat()},{f'$ ({-p})' if p < 0 else f'$ {p}'}"
    ).encode(),
    "kroner": lines("time;price", lambda t, p: f"{t.isoformat()};{comma(p)} kr").encode(),
    "hours as ranges": lines(",Hours,Price", lambda t, p: f"{t:%d-%m-%Y},{t:%H} - {t + ONE:%H},{p}").encode(),
    "title and two columns": lines(
        "Börsenpreise\n\nDatum;Uhrzeit;Menge [MWh];Preis [€/MWh]", lambda t, p: f"{t:%d.%m.%Y;%H:%M};812,5;{comma(p)}"
    ).encode("cp1252"),
    "entso-e": lines(
        '"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|DE-LU"',
        lambda t, p: f'"{t:%d.%m.%Y %H:%M} - {t + ONE:%d.%m.%Y %H:%M}","{p}","EUR"',
    ).encode(),
    "smard": lines(
        "Datum von;Datum bis;Deutschland/Luxemburg [€/MWh] Originalauflösungen;Polen [€/MWh] Originalauflösungen",
        lambda t, p: f"{t:%d.%m.%Y %H:%M};{t + ONE:%d.%m.%Y %H:%M};{comma(p)};-",
    ).encode("utf-8-sig"),
    "energy-charts": lines(
        'Date (UTC),Day Ahead Auction (DE-LU)\n,"Price (EUR/MWh, EUR/tCO2)"',
        lambda t, p: f"{t.astimezone(UTC):%Y-%m-%dT%H:%M}+00:00,{p}",
    ).encode("utf-8-sig"),
}


def read(folder, data, keys="", per="MWh"):
    (folder / "prices.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    lab = site(PRICE_FEED.replace("kWh", per) + keys, folder)
    source = open_source(lab.feeds[0], lab, folder)
    source.refresh(0, 0)
    return source


def assert_right(source):
    starts = START + HOUR * np.arange(len(PRICES))
    assert np.array(source.slots) == pytest.approx(
        np.array([starts, starts + HOUR, np.array(PRICES) / 1000]), rel=1e-12
    )


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_prices(tmp_path, way):
    assert_right(read(tmp_path, SAVED[way]))


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("Time", "Price"), *((time.replace(tzinfo=None), price) for time, price in ROWS)]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    assert_right(read(tmp_path, (tmp_path / "book.xlsx").read_bytes()))


def test_keys_settle_what_the_file_does_not_say(tmp_path):
    ends = lines("time,price", lambda t, p: f"{t.astimezone(UTC) + ONE:%Y-%m-%d %H:%M},{p}")
    assert_right(read(tmp_path, ends, 'timezone = "UTC"\nstamps = "end"'))
    zones = lines("time,FR [EUR/MWh],DE [EUR/MWh]", lambda t, p: f"{t.isoformat()},1,{p}")
    with pytest.raises(UserError, match=r'"FR .*"DE .*column = '):
        read(tmp_path, zones)
    assert_right(read(tmp_path, zones, 'column = "de"'))


def test_a_doubt_names_the_key_and_not_a_flag(tmp_path):
    day = "time,price\n" + "".join(f"03/04/2026 {hour}:00,{hour}\n" for hour in range(24))
    try:
        said = " ".join(read(tmp_path, day).warnings)
    except UserError as error:
        said = str(error)
    assert ('dates = "mdy"' in said, "--" in said) == (True, False)
    assert read(tmp_path, day, 'dates = "mdy"').slots.starts[0] == at("2026-03-04")


def test_a_heading_that_looks_like_a_flag_is_quoted_as_it_is(tmp_path):
    with pytest.raises(UserError, match=r'"a --sheet", "b"; name the one to read with column = "…" in'):
        read(tmp_path, lines("time,a --sheet,b", lambda t, p: f"{t.isoformat()},1,{p}"))


@pytest.mark.parametrize("heading", ["Preis [ct/kWh]", "Unit rate (p/kWh)", "öre/kWh", "cents per kWh"])
def test_hundredths_are_not_taken_for_whole_units(tmp_path, heading):
    with pytest.raises(UserError, match=r"scale = 0\.01"):
        read(tmp_path, csv([25, 30, 35], heading), per="kWh")
    assert read(tmp_path, csv([25, 30, 35], heading), "scale = 0.01", per="kWh").slots.values[0] == 0.25


def test_a_unit_that_the_file_contradicts_is_refused(tmp_path):
    with pytest.raises(UserError, match='says per = "kWh"'):
        read(tmp_path, SAVED["entso-e"], per="kWh")


@pytest.mark.parametrize("data", [b"", b"time,price\n", b"\x00\x01\x02", b"hello", csv([1e30, 1], "price")])
def test_a_file_with_no_prices_is_refused_by_name(tmp_path, data):
    with pytest.raises(UserError, match=r"prices\.csv"):
        read(tmp_path, data)


def test_prices_of_other_dates_are_moved_by_whole_weeks_with_a_warning(tmp_path):
    (tmp_path / "prices.csv").write_text(csv(range(168), "price", at("2024-01-01")))
    market, warnings = past_market(site(PRICE_FEED, tmp_path), MONDAY, MONDAY + 10 * DAY, tmp_path, live=False)
    assert market.known("price", MONDAY + HOUR * np.array([0, 30, 170.0])).tolist() == [0, 30, 2]
    assert "moved by whole weeks" in warnings[0]


@pytest.mark.shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("data/grid/*.csv")), ids=lambda path: path.stem)
def test_real_grid_data(tmp_path, path):
    rows = [line.split(",") for line in path.read_text().splitlines()[1:]]
    source = read(tmp_path, path.read_bytes(), per="kWh")
    assert source.slots.starts.tolist() == [datetime.fromisoformat(time).timestamp() for time, _ in rows]
    assert (source.slots.values.tolist(), source.warnings) == ([float(value) for _, value in rows], ())


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "keys", "answer"),
    [("hour-ranges", 'column = "FI"', (48, 30.25, 76.25)), ("negative-after-currency-sign", "", (24, -20, 97))],
)
def test_hard_price_files(tmp_path, name, keys, answer):
    source = read(tmp_path, (SHARED / "data" / "exports-hard" / f"price-{name}.csv").read_bytes(), keys)
    prices = source.slots.values * 1000
    assert ((len(prices), min(prices), max(prices)), source.warnings) == (pytest.approx(answer), ())
