"""Doubts, flaws and refusals. A doubt is never settled in silence, and the flag that a warning names does settle it."""

import gzip
import io
import re
import zipfile
from zoneinfo import ZoneInfo

import pytest

from tests.loads.building import SEASONS, assert_same, building, naive, read, table, workbook
from tests.loads.layouts import LAYOUTS
from tests.loads.writers import days, joined, readings
from wattherd.errors import UserError

ROWS = building()
EARLY = building((2024, 2, 1))
ONE_DAY = building((2024, 2, 1), days=1)
RISING = [row._replace(watts=400 * n, wh=100 * n) for n, row in enumerate(ROWS[:12], 1)]
NEW_YORK = ZoneInfo("America/New_York")


def export(header, line, rows=ROWS):
    return table(header, map(line, rows))


def warned(recording, words):
    return any(words in warning for warning in recording.warnings)


def watts(rows=ROWS):
    return export("time,kW", lambda r: f"{naive(r.start)},{r.kw}", rows)


def counter(pairs):
    return table("time,Meter reading (kWh)", (f"{naive(time)},{wh / 1000}" for time, wh in pairs))


def test_one_line_says_what_was_understood():
    assert read(LAYOUTS["irish"](ROWS)).understood == (
        'text in utf-8; CSV with commas; dates day first; "Active Import Interval (kW) Read Value" as kW, less "Active'
        ' Export Interval (kW) Read Value"; steps of 15 min; newest first; times in Europe/Berlin; stamped at the end'
    )


@pytest.mark.parametrize("rows", [RISING, ROWS], ids=["short", "long"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_a_russian_export_keeps_its_unit_in_either_encoding(encoding, rows):
    text = export("Период;Потребление, Вт", lambda r: f"{r.start:%d.%m.%Y %H:%M};{r.watts}", rows)
    recording = read(text.encode(encoding))
    assert_same(recording, rows)
    assert recording.understood.startswith(f"text in {encoding}; ")
    assert '"Потребление, Вт" as W' in recording.understood


@pytest.mark.parametrize(("encoding", "name"), [("cp1250", "Zużycie"), ("cp949", "사용량"), ("cp950", "用電")])
def test_the_user_can_name_an_encoding_that_is_not_detected(encoding, name):
    data = export(f"time;{name} (kWh)", lambda r: f"{naive(r.start)};{r.kwh}").encode(encoding)
    recording = read(data, encoding=encoding)
    assert_same(recording, ROWS)
    assert f'"{name} (kWh)"' in recording.understood
    assert not warned(recording, "--encoding")
    assert warned(read(data, encoding="utf-8"), "not text in utf-8; check --encoding")


def test_an_error_after_a_wrong_guess_of_the_encoding_names_the_flag():
    data = LAYOUTS["korean"](ROWS).decode().encode("cp949")
    with pytest.raises(UserError, match=r"is not in \w+, save it as UTF-8 or give --encoding"):
        read(data)
    assert_same(read(data, encoding="cp949"), ROWS)


@pytest.mark.parametrize("name", ["klingon", "hex", "idna", "", "a\0b"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(UserError, match=r'the encoding ".*" is not known; name one such as utf-8'):
        read(watts(), encoding=name)


@pytest.mark.parametrize(
    ("text", "rows", "flag"),
    [
        (export("time,value", lambda r: f"{naive(r.start)},{r.kw}"), ROWS, "--unit kW"),
        (export("time,power", lambda r: f"{naive(r.start)},{r.kwh}"), ROWS, "--unit kWh"),
        (export("time,kW", lambda r: f"{r.start:%m/%d/%Y %H:%M},{r.kw}", ONE_DAY), ONE_DAY, "--dates mdy"),
        (export("time,kW", lambda r: f"{naive(r.end)},{r.kw}", ROWS[5:-9]), ROWS[5:-9], "--stamps end"),
        (export("time,kWh", lambda r: f"{naive(r.start)},{r.kwh}", RISING), RISING, "--values interval"),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(text, rows, flag):
    assert warned(read(text), flag)
    name, value = flag.removeprefix("--").split()
    settled = read(text, **{name: value})
    assert_same(settled, rows)
    assert not warned(settled, f"--{name}")


def test_days_that_follow_each_other_tell_the_order_of_a_date():
    for form in ("%d/%m/%Y", "%m/%d/%Y", "%y/%m/%d"):
        recording = read(export("time,kW", lambda r, form=form: f"{r.start:{form} %H:%M},{r.kw}", EARLY), NEW_YORK)
        assert recording.times[0] == EARLY[0].start.replace(tzinfo=NEW_YORK).timestamp()
        assert warned(recording, "--dates")


def test_a_date_that_nothing_decides_is_refused():
    with pytest.raises(UserError, match="give --dates dmy or --dates mdy"):
        read(export("time,kW", lambda r: f"{r.start:%d/%m/%Y %H:%M},{r.kw}", ONE_DAY), zone=None)


def test_times_with_no_zone_are_warned_of():
    assert warned(read(watts(), zone=None), "--timezone")


@pytest.mark.parametrize("title", ["Time zone: America/New_York", "All times are UTC-05:00", "Zeitzone;GMT-5"])
def test_a_zone_that_the_file_names_beats_the_flag(title):
    rows = building(zone=NEW_YORK)
    assert_same(read(f"{title}\n\n{watts(rows)}"), rows)


@pytest.mark.parametrize("title", ["Printed 2024-05-01 09:30 UTC", "Time zone: (UTC+01:00) Amsterdam, Berlin"])
def test_a_title_that_only_mentions_utc_changes_nothing(title):
    rows = building((2024, 7, 20))
    assert_same(read(f"{title}\n\n{watts(rows)}"), rows)


def test_a_logger_that_stays_on_winter_time():
    rows = building(SEASONS["spring"], zone=ZoneInfo("Etc/GMT-1"))
    recording = read(watts(rows))
    assert_same(recording, rows)
    assert warned(recording, "the hour that the clocks skip")


def test_the_repeated_hour_in_the_wrong_zone_is_warned_of():
    assert warned(read(watts(building(SEASONS["autumn"])), ZoneInfo("UTC")), "if the clocks went back")


def test_hours_numbered_by_their_end():
    for first in SEASONS.values():
        rows = building(first, minutes=60)
        lines = (f"{day},{n},{row.kwh}" for day, of_day in days(rows) for n, row in enumerate(of_day, 1))
        assert_same(read(table("Date,Hour Ending,kWh", lines)), rows)


def test_a_day_to_a_column():
    by_day = [of_day for _, of_day in days(ROWS)]
    lines = (joined(",", f"{rows[0].start:%H:%M}", *(row.kw for row in rows)) for rows in zip(*by_day, strict=True))
    assert_same(read(table(joined(",", "kW", *(day for day, _ in days(ROWS))), lines)), ROWS)


@pytest.mark.parametrize("missing", [None, "", "n/a", "#DIV/0!", -9999])
def test_a_gap_adds_no_energy(missing):
    lost = ROWS[40:48]
    kept = ROWS if missing is not None else [row for row in ROWS if row not in lost]
    recording = read(export("time,kWh", lambda r: f"{naive(r.start)},{missing if r in lost else r.kwh}", kept))
    assert recording.gaps == ((lost[0].start.timestamp(), lost[-1].end.timestamp()),)
    assert recording.kwh == pytest.approx(sum(row.kwh for row in ROWS if row not in lost))
    assert warned(recording, "1 gap of 2 h")


def test_a_step_that_changes():
    rows = building(minutes=60) + building((2024, 1, 23))
    assert_same(read(export("time,kWh", lambda r: f"{naive(r.start)},{r.kwh}", rows)), rows)


def test_two_exports_that_overlap_count_once():
    recording = read(watts(ROWS[96:]) + watts(ROWS[:192]))
    assert_same(recording, ROWS)
    assert warned(recording, "counted once: 96")


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Import kW,Export kW", lambda net: f"{max(net, 0)},{max(-net, 0)}"),
        ("Import kW,Export kW", lambda net: f"{max(net, 0)},{min(net, 0)}"),
        ("Net kW,Export kW", lambda net: f"{net},{max(-net, 0)}"),
        ("Net kW,Import kW,Export kW", lambda net: f"{net},{max(net, 0)},{max(-net, 0)}"),
        ("Bezug kW,Lieferung kW", lambda net: f"{max(net, 0)},{max(-net, 0)}"),
        ("Net kW,Solar kW", lambda net: f"{net},3"),
    ],
)
def test_what_is_fed_back_lowers_the_load_but_not_the_energy_drawn(header, cells):
    nets = [round(row.kw - 2, 3) for row in ROWS]
    recording = read(table(f"time,{header}", (f"{naive(r.start)},{cells(n)}" for r, n in zip(ROWS, nets, strict=True))))
    assert list(recording.watts) == pytest.approx([1000 * net for net in nets])
    assert recording.kwh == pytest.approx(sum(max(net, 0) for net in nets) / 4)
    assert recording.exported_kwh == pytest.approx(sum(max(-net, 0) for net in nets) / 4)


def test_missing_rows_of_import_are_a_gap_though_export_has_them():
    lines = LAYOUTS["irish"](ROWS).decode().splitlines()
    assert warned(read("\n".join(lines[:101] + lines[102:301:2] + lines[301:])), "1 gap of 25 h")


def test_production_is_subtracted_only_when_asked():
    text = export("time,Consumption kW,Production kW", lambda r: f"{naive(r.start)},{r.kw + 0.5},0.5")
    assert warned(read(text), '"Production kW" was not subtracted')
    assert_same(read(text, columns=("consumption", "production")), ROWS)


def test_a_load_that_is_written_negative():
    text = export("time,kW", lambda r: f"{naive(r.start)},{-r.kw}")
    assert_same(read(text), ROWS)
    assert warned(read(text), "--drawn positive")
    assert read(text, drawn="positive").kwh == 0


def test_a_stated_multiplier_is_applied_only_when_asked():
    for text in (
        export("Wandlerfaktor;40\nZeit;kW", lambda r: f"{naive(r.start)};{r.watts / 40000}"),
        export("time,kW,Multiplier", lambda r: f"{naive(r.start)},{r.watts / 40000},40"),
    ):
        assert warned(read(text), '"40"; if its values do not include it, give --scale')
        assert_same(read(text, scale=40), ROWS)


def test_hours_of_the_clock_as_columns_beside_a_total():
    rows = building(minutes=60)
    header = joined(",", "Date", *(f"{row.end:%-I %p} kWh Usage" for row in rows[:24]), "Total kWh Usage")
    assert_same(read(table(header, (joined(",", day, *(r.kwh for r in of), 99) for day, of in days(rows)))), rows)


def test_a_choice_between_meters_is_warned_of():
    text = export("time,Hall kW,Kitchen kW", lambda r: f"{naive(r.start)},{r.kw - 0.25},0.25")
    assert warned(read(text), '"Kitchen kW". To choose, give --column')
    assert_same(read(text, columns=("hall", "3")), ROWS)


def test_a_mark_that_may_group_thousands():
    text = export("time;kW", lambda r: f"{naive(r.start)};{r.kw + 1:.3f}")
    assert read(text).peak_watts == pytest.approx(max(row.watts for row in ROWS) + 1000)
    assert read(text, decimal="comma").peak_watts == pytest.approx(1000 * read(text).peak_watts)


def test_a_counter_that_restarts_gives_no_negative_energy():
    pairs = readings(ROWS)
    recording = read(counter(pairs[:100] + [(time, wh - pairs[100][1]) for time, wh in pairs[100:]]))
    assert_same(recording, ROWS[:99] + ROWS[100:])
    assert warned(recording, "restarted")


@pytest.mark.parametrize("glitch", [0, 999_999_999])
def test_a_counter_with_one_wild_reading(glitch):
    recording = read(counter((time, glitch if n == 50 else wh) for n, (time, wh) in enumerate(readings(ROWS))))
    assert recording.kwh == pytest.approx(sum(row.kwh for row in ROWS))
    assert recording.peak_watts == pytest.approx(max(row.watts for row in ROWS))


def test_a_counter_of_the_day_so_far():
    lines = (f"{naive(r.end)},{(r.total + r.wh - of[0].total) / 1000}" for _, of in days(ROWS) for r in of)
    assert_same(read(table("time,Energy today (kWh)", lines)), ROWS[1:])


@pytest.mark.parametrize("odd", ["", "\n", "page 2\n", ",,\npage 2\n", '"a\nnote"\n'])
def test_a_file_of_many_pieces(odd, monkeypatch):
    monkeypatch.setattr("wattherd.loads.tables.CHUNK_CHARACTERS", 500)
    text = watts().replace("2024-01-22 12:00:00", odd + "2024-01-22 12:00:00")
    assert_same(read(text), ROWS)
    assert_same(read(text.rstrip()), ROWS)


def test_green_button_readings_that_are_not_plain():
    text = LAYOUTS["green_button"](ROWS)
    assert_same(read(text.replace("<espi:value>", "<espi:value> ", 1)), ROWS)
    assert_same(read(text.replace("<espi:cost>", "<!-- estimated --><espi:cost>", 1)), ROWS)
    assert_same(read(re.sub("<espi:value>.*?</espi:value>", "", text, count=1)), ROWS[1:])


def test_a_web_page_is_read_as_a_browser_shows_it():
    rows = (f'<tr><td title="a > b">{naive(r.start)}<!-- <td>9 --><td><td><b>{r.kw}</b>' for r in ROWS)
    script = '<script>document.write("<tr><td>2024-01-01 00:00<td><td>99</tr>")</script>'
    recording = read(f"<html><table><tr><th colspan=2>time<th>Load<br/>(kW){''.join(rows)}</table>{script}</html>")
    assert_same(recording, ROWS)
    assert '"Load (kW)" as kW' in recording.understood


def test_cells_of_an_excel_2003_sheet_keep_their_places():
    def row(first, index, last):
        return f'<Row><Cell><Data>{first}</Data></Cell><Cell/><Cell ss:Index="{index}"><Data>{last}</Data></Cell></Row>'

    rows = row("time", 5, "kW") + "".join(row(naive(r.start), 5, r.kw) for r in ROWS)
    assert_same(read(f'<?xml version="1.0"?><Workbook><Table>{rows}</Table></Workbook>', columns=("5",)), ROWS)


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name.replace("_", "."), text)
    return file.getvalue()


def test_an_export_in_an_archive():
    assert_same(read(gzip.compress(watts().encode())), ROWS)
    assert_same(read(zipped(load_csv=watts(), readme_html="<p>Thank you</p>")), ROWS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"%PDF-1.7 a bill", "neither text nor a workbook"),
        ("time,kW\n", "no rows with a date and a reading"),
        (watts(ROWS[:1]), "only one reading"),
        (export("time,Gas m3", lambda r: f"{naive(r.start)},{r.kw}"), 'has numbers only in "Gas m3"'),
        (export("time,kW", lambda r: f"{r.start.date()},{r.kw}"), "several values for 2024-01-20"),
        (export("date,time,kW", lambda r: f"{r.start:%F,%H~%M~%S~x},{r.kw}"), '"00~00~00~x" is not a time of day'),
        (export("time,kW", lambda r: f"{naive(r.start)},{r.kw}".replace(".", ",")), "row 2: has more cells"),
        (export("time,kW", lambda r: f"{naive(r.start)},{r.kw}e9"), "over 10 GW"),
        (watts().replace("01:00:00,", '01:00:00,"', 1), "a quote is never closed"),
        (watts(ROWS[:96]) + watts(ROWS[96:]).replace("kW", "kWh"), 'row 98: "kWh" begins a table in another unit'),
        ("time,kW\n20/01/2024 00:00,1\n01/21/2024 00:00,2\n", "day first and with the month first"),
        (zipped(a_csv=watts(), b_csv=watts()), "an archive of 2 files"),
        (workbook(Data=[["time", "kW"]])[:-200], "damaged"),
        (LAYOUTS["green_button"](ROWS)[:-100], "not complete XML"),
        (LAYOUTS["json_of_an_api"](ROWS)[:-100], "not complete JSON"),
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        ("<table><tr><td>time<td>kW</tr><![?]></table>", "damaged HTML or XML"),
        ("," * 4000, "more than 3,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_an_error_names_the_file_and_the_cause(data, cause):
    with pytest.raises(UserError, match=f"^export: .*{re.escape(cause)}"):
        read(data)
