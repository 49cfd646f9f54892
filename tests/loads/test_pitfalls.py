"""Kinds of export that are easily misread, each in several layouts, and the checks of a reading against its file."""

import gzip
import io
import itertools
import json
import subprocess
import zipfile
from datetime import timedelta

import pytest

from tests.helpers import WATTHERD
from tests.loads.building import SEASONS, assert_same, building, comma, naive, read, table, workbook
from tests.loads.writers import days, joined, readings, until_24
from wattherd.errors import UserError
from wattherd.web.api.reports import UploadQuery

QUARTERS, HALVES, HOURS = (building(minutes=minutes) for minutes in (15, 30, 60))
WEEK = building((2024, 1, 15), minutes=60, days=7)
FILES = {}
"""For each layout: the file, the intervals that it holds, and words that some warning must have."""


def case(name, rows, text, *warned):
    FILES[name] = (text, rows, warned)


def long(name, rows, header, line, *warned, footer=()):
    case(name, rows, table(header, [*map(line, rows), *footer]), *warned)


def wide(name, rows, header, line, *warned):
    """`header` and `line` each get a day's intervals, and give a list of cells."""
    by_day = [of_day for _, of_day in days(rows)]
    case(name, rows, table(joined(",", *header(by_day[0])), [joined(",", *line(day)) for day in by_day]), *warned)


def date(day):
    return f"{day[0].start:%Y-%m-%d}"


def kwh(rows):
    return [row.kwh for row in rows]


def total(rows):
    return round(sum(kwh(rows)), 3)


def other(rows):
    return [round(0.3 + n % 7 / 10, 2) for n in range(len(rows))]


def each(pattern, day):
    return [pattern.format(n=n, row=row, until=until_24(row)) for n, row in enumerate(day, 1)]


# A day to a row, with two blocks.
for name, first, second in (
    ("reactive first", "kVArh {n}", "kWh {n}"),
    ("prefixes", "RI{n:02} kvarh", "AI{n:02} kWh"),
    ("status", "Status {n}", "kWh{n}"),
    ("times", "{until} (kVArh)", "{until} (kWh)"),
    ("costs", "Cost {row.start:%H:%M}", "Usage kWh {row.start:%H:%M}"),
):
    wide(
        f"two blocks, {name}",
        HALVES,
        lambda day, first=first, second=second: ["Date", *each(first, day), *each(second, day)],
        lambda day: [date(day), *other(day), *kwh(day)],
    )
wide(
    "two blocks, in turns",
    HOURS,
    lambda day: ["Date", *each("H{n} kWh,H{n} kvarh", day)],
    lambda day: [date(day), *map("{},{}".format, kwh(day), other(day))],
)
wide(
    "two blocks, import and export",
    HALVES,
    lambda day: ["Date", *each("Export_kWh_{n}", day), *each("Import_kWh_{n}", day)],
    lambda day: [date(day), *[0] * len(day), *kwh(day)],
)
wide(
    "two blocks under group names",
    HALVES,
    lambda day: ["", "Active (kWh)", *[""] * 47, "Reactive (kvarh)", *[""] * 46, "\nDate", *each("{until}", day) * 2],
    lambda day: [date(day), *kwh(day), *other(day)],
)
wide(
    "two blocks with the same headings",
    HALVES,
    lambda day: ["Date (kWh)", *each("{n}", day) * 2],
    lambda day: [date(day), *kwh(day), *other(day)],
    "Left out, though it may be meant",
)

# Decorated times as headings.
for pattern in (
    "({until})",
    "HH {until}",
    "kWh@{row.start:%H:%M}",
    "T{row.start:%H%M}",
    "{row.start:%H.%M}",
    "{row.start:%Hh%M}",
    "t_{row.start:%H_%M}_kwh",
    "[{row.start:%H:%M} - {until}]",
    "{row.start:%I:%M %p} usage",
    "{until}:00 Uhr",
    "<{row.start:%H:%M}>",
    "HH{n} ({row.start:%H:%M})",
    "X{row.start:%H.%M.%S}",
    "{row.start:%H%M}-{row.end:%H%M}",
    "1899-12-30 {row.start:%H:%M:%S}",
):
    wide(
        f"headings such as {pattern}",
        HALVES,
        lambda day, pattern=pattern: ["Day", "Total kWh", *each(pattern, day), "Code1", "Code2"],
        lambda day: [date(day), total(day), *kwh(day), 7, 8],
    )
for pattern in ("{row.start:%H}-{row.end:%H}", "Hour {n}", "{row.start:%I %p}", "HE{n:02}"):
    wide(
        f"headings such as {pattern}",
        HOURS,
        lambda day, pattern=pattern: ["Day", *each(pattern, day), "Sum kWh"],
        lambda day: [date(day), *kwh(day), total(day)],
    )

# A half-empty column with the likelier name.
for name, header, blank in (
    ("import", "time,Import (kWh),Consumption (kWh)", ""),
    ("dashes", "time,Netzbezug kWh,Wert kWh", "-"),
    ("zeros", "time,Grid usage kWh,Usage kWh", "0"),
    ("as likely", "time,Validated usage kWh,Metered usage kWh", ""),
    ("a total", "time,Total kWh,kWh", ""),
):
    long(
        f"half empty, {name}",
        QUARTERS,
        header,
        lambda row, blank=blank: joined(",", naive(row.start), blank if row.start.day == 21 else row.kwh, row.kwh),
    )

long(
    "every other row empty",
    QUARTERS,
    "time,Import kWh,Usage kWh",
    lambda r: joined(",", naive(r.start), r.kwh if r.start.minute % 30 else "", r.kwh),
)

# Rows that total a longer period.
long(
    "totals of uneven periods",
    WEEK,
    "Start,kWh",
    lambda row: f"{naive(row.start)},{row.kwh}",
    footer=[f"{naive(part[0].start)},{total(part)}" for part in (WEEK[:100], WEEK[100:])],
)
long(
    "totals with a start and an end",
    WEEK,
    "From;To;kWh",
    lambda row: joined(";", naive(row.start), naive(row.end), comma(row.kwh)),
    footer=[joined(";", naive(day[0].start), naive(day[-1].end), comma(total(day))) for _, day in days(WEEK)],
)
long(
    "totals with a date alone",
    WEEK,
    "Time,Usage kWh",
    lambda row: f"{naive(row.start)},{row.kwh}",
    footer=[f"{day},{total(of_day)}" for day, of_day in days(WEEK)],
)
long(
    "a total for the month",
    WEEK,
    "Time,Usage kWh",
    lambda row: f"{naive(row.start)},{row.kwh}",
    footer=[f"2024-01-01 00:00:00,{total(WEEK)}"],
)
for name, subtotal in (
    ("at 23:59", lambda day: f"{date(day)} 23:59:00,{total(day)}"),
    ("named and dated", lambda day: f"Total {date(day)},{total(day)}"),
    ("named", lambda day: f"Day total,{total(day)}"),
):
    lines = [[*(f"{naive(row.start)},{row.kwh}" for row in day), subtotal(day)] for _, day in days(WEEK)]
    case(f"a total below each day, {name}", WEEK, table("Time,Usage kWh", itertools.chain(*lines)))
long(
    "totals by their resolution",
    WEEK,
    "Resolution,Start,kWh",
    lambda row: f"Hour,{naive(row.start)},{row.kwh}",
    footer=[f"Day,{day} 00:00:00,{total(of_day)}" for day, of_day in days(WEEK)],
)


# Stacked tables.
def stacked(name, *tables, rows=HOURS, title=""):
    lines = [[above, *(f"{naive(row.start)},{value(row)}" for row in rows)] for above, value in tables]
    case(f"stacked, {name}", rows, title + "\n".join(itertools.chain(*lines)))


def usage(row):
    return row.kwh


def nothing(row):
    return 0


stacked("by heading", ("Time,Import (kWh)", usage), ("\nTime,Export (kWh)", nothing), title="Solar home plan\n")
stacked("in two cases", ("TIME,DELIVERED IN KILOWATT-HOURS", usage), ("Time,Received in kilowatt-hours", nothing))
stacked("export first", ("Zeit,Einspeisung kWh", nothing), ("Zeit,Bezug kWh", usage))
stacked("by caption", ("Consumption\nTime,kWh", usage), ("\nFeed-in\nTime,kWh", nothing), title="My export\n\n")
stacked("by caption alone", ("Time,kWh\nDelivered", usage), ("Received", nothing))
stacked("reactive", ("Time,kWh", usage), ("Time,kVArh", lambda row: 0.4))
stacked("by register", ("OBIS:,1.29.0\nTime,kWh", usage), ("OBIS:,2.29.0\nTime,kWh", nothing))
stacked("two meters", ("Meter:,70011\nTime,kWh", lambda r: r.kwh - 0.1), ("Meter:,70012\nTime,kWh", lambda r: 0.1))

# A word before the date, or after it.
for names, pattern in (
    ("maanantaina tiistaina keskiviikkona torstaina perjantaina lauantaina sunnuntaina", "{} {:%d.%m.%Y %H:%M}"),
    ("segunda-feira terça-feira quarta-feira quinta-feira sexta-feira sábado domingo", "{}, {:%d/%m/%Y %H:%M}"),
    ("poniedziałek wtorek środa czwartek piątek sobota niedziela", "{} {:%Y-%m-%d %H:%M}"),
    ("понедельник вторник среда четверг пятница суббота воскресенье", "{}, {:%d.%m.%Y %H:%M}"),
    ("Montag Dienstag Mittwoch Donnerstag Freitag Samstag Sonntag", "{}, den {:%d.%m.%Y %H:%M}"),
    ("H K Sze Cs P Szo V", "{} {:%Y.%m.%d. %H:%M}"),
    ("Mo. Di. Mi. Do. Fr. Sa. So.", "{}{:%d.%m.%Y %H:%M}"),
    ("Mon Tue Wed Thu Fri Sat Sun", "{1:%Y-%m-%d} {0} {1:%H:%M}"),
):
    long(
        f"weekdays such as {names.split()[0]}",
        WEEK,
        "Time;kWh",
        lambda row, names=names, pattern=pattern: (
            f"{pattern.format(names.split()[row.start.weekday()], row.start)};{row.kwh}"
        ),
    )

# A caption under the header.
for caption in (
    "Main incomer",
    ",,Main incomer,",
    "Meter:,70011,,",
    "Site,Hall 3",
    "Building A\n\nMeter 12\n-----",
    ",V,kW,EUR\nMain incomer,,,",
    "January 2024,,,",
):
    units = "Start,Voltage,Demand,Cost" if "kW" in caption else "Start,Voltage (V),Demand (kW),Cost"
    long(f"the caption {caption!r}", HALVES, f"{units}\n{caption}", lambda r: f"{naive(r.start)},231.5,{r.kw},1.25")

# Hours as a range.
for pattern in (
    "{0:%H}-{1:%H}",
    "{0.hour} - {2}",
    "{0:%H} – {1:%H}",
    "{0.hour}h-{2}h",
    "kl. {0:%H}-{1:%H}",
    "{0:%H}.00-{1:%H}.00",
    "{0:%H} to {1:%H}",
    "{0.hour}-{2} Uhr",
):
    for season, first in SEASONS.items():
        long(
            f"hours such as {pattern} in {season}",
            building(first, minutes=60),
            "Dato;Time;kWh",
            lambda r, p=pattern: f"{r.start:%d.%m.%Y};{p.format(r.start, r.end, r.start.hour + 1)};{comma(r.kwh)}",
        )
for pattern in ("H{1:02}", "Hour {1}", "{0.start:%H%M}-{0.end:%H%M}", "{0.start:%H}/{0.end:%H}"):
    long(
        f"hours such as {pattern}",
        HOURS,
        "Date,Hour,kWh",
        lambda r, p=pattern: f"{r.start:%Y-%m-%d},{p.format(r, r.start.hour + 1)},{r.kwh}",
    )
long("hours in the date's cell", HOURS, "Period,kWh", lambda r: f"{r.start:%Y-%m-%d %H} - {r.end:%H},{r.kwh}")

# Several meters.
for header, names in (
    ("Quality,Ref,Time,kWh", ("1700000000001", "1700000000002")),
    ("Quality,Supply,Time,kWh", ("1700000000001.0", "1700000000002.0")),
    ("Quality,Meter,Time,kWh", ("1", "2")),
    ("Quality,Meter name,Time,kWh", ("Main building", "Annex")),
    ("Quality,Zählpunkt,Time,kWh", ("DE00012A", "DE00012B")),
    ("Quality,Device,Time,kWh", ("SN-40017", "SN-40018")),
):
    long(
        f"meters by {header.split(',')[1]}",
        HALVES,
        header,
        lambda r, n=names: f"Actual,{n[0]},{naive(r.start)},{r.kwh - 0.1:.3f}\nEstimated,{n[1]},{naive(r.start)},0.1",
        *names,
    )
wide(
    "meters with a day to a row",
    HALVES,
    lambda day: ["Ref", "Date", "Type", *each("kWh {until}", day)],
    lambda day: [
        9001,
        date(day),
        "A",
        *(round(n - 0.1, 3) for n in kwh(day[:-1])),
        f"{day[-1].kwh - 0.1:.3f}\n9002",
        date(day),
        "E",
        *[0.1] * 48,
    ],
    "9001",
    "9002",
)

# OBIS codes as labels.
for codes in (
    ("1.29.0", "2.29.0", "3.29.0"),
    ("1.29", "2.29", "5.29"),
    ("1-1:1.9.0*255", "1-1:2.9.0*255", "1-1:8.9.0"),
):
    long(
        f"codes such as {codes[0]}",
        QUARTERS,
        "Code;Time;Value (kWh)",
        lambda r, codes=codes: "\n".join(
            f"{code};{naive(r.start)};{value}" for code, value in zip(codes, (r.kwh, 0, 0.25), strict=True)
        ),
    )
case(
    "codes of counters, with tariffs",
    HOURS,
    table(
        "Zeit;Kennzahl;Wert;Einheit",
        (
            f"{naive(time)};{code};{value};kWh"
            for time, wh in readings(HOURS)
            for code, value in (
                ("1.8.0", wh / 1000),
                ("1.8.1", wh / 1000 - 900),
                ("1.8.2", 900),
                ("2.8.0", 17.5),
                ("32.7.0", 230),
                ("31.7.0", 2),
                ("14.7.0", 50),
                ("13.7.0", 1),
            )
        ),
    ),
)
wide(
    "codes with a day to a row",
    QUARTERS,
    lambda day: ["OBIS", "Datum", *each("{until} kW", day)],
    lambda day: ["3.5.0", date(day), *other(day[1:]), "0.2\n1.5.0", date(day), *(row.kw for row in day)],
)

# A counter beside the usage, in a file that does not run from midnight to midnight.
PART = QUARTERS[30:130]
long(
    "a counter at the end",
    PART,
    "Time,Reading kWh,Usage kWh",
    lambda r: f"{naive(r.end)},{(r.total + r.wh) / 1000},{r.kwh}",
)
long("a counter at the start", PART, "Time,Usage Wh,Index kWh", lambda r: f"{naive(r.start)},{r.wh},{r.total / 1000}")
long(
    "a counter beside power",
    PART,
    "Zeit;Bezug kWh;Leistung kW",
    lambda r: f"{naive(r.end)};{(r.total + r.wh) / 1000};{r.kw}",
)
case(
    "a counter, newest first",
    PART,
    table("Time,Register kWh,kWh", (f"{naive(r.end)},{(r.total + r.wh) / 1000},{r.kwh}" for r in PART[::-1])),
)

# Amperes under a parent that is named power.
for parts in (("amps", "volts", "watts"), ("current", "voltage", "active_w"), ("a", "v", "w"), ("i_l1", "pf", "kw_x")):
    scale = 1000 if "kw" in parts[2] else 1
    records = [
        {"time": r.start.isoformat(), "power": dict(zip(parts, (r.watts / 230, 230, r.watts / scale), strict=True))}
        for r in QUARTERS
    ]
    case(f"power.{parts[0]}", QUARTERS, json.dumps(records))
long(
    "power above its parts",
    HOURS,
    ",Power,,\nTime,Current (A),Voltage (V),Active (W)",
    lambda r: f"{naive(r.start)},{r.watts / 230:.2f},230,{r.watts}",
)
long(
    "power in a column of units",
    HOURS,
    "Time,Power,Unit",
    lambda r: f"{naive(r.start)},{r.watts / 230:.2f},A\n{naive(r.start)},{r.watts},W",
)

# An inverter's balance.
for header in (
    "Total consumption,PV production,Drawn from grid,Self-consumption",
    "Gesamtverbrauch,Gesamt Erzeugung,Energie vom Netz bezogen,Direkt verbraucht",
    "Consumption,Production,External energy supply,Direct consumption",
    "Consumo totale,Produzione,Energia acquistata,Autoconsumo",
    "Kulutus,Solar,Osto,Oma",
    "总用电量,发电量,购电量,自发自用",
    "사용량,발전량,수전량,자가소비",
    "Load,PV yield,Grid consumption,PV to load",
):
    long(
        f"a balance with {header.split(',')[2]}",
        HOURS,
        "Time," + ",".join(f"{name} (Wh)" for name in header.split(",")),
        lambda r: joined(",", naive(r.start), r.wh + (sun := 900 * (9 <= r.start.hour < 16)), sun, r.wh, sun),
    )

# A balance whose headings are in no known language, or whose grid column has either sign.
SUNNY = [row._replace(watts=-500, wh=0) if row.start.hour == 12 else row for row in HOURS]


def flows(row):
    """Consumption, production, import and export. At noon the sun gives more than is used."""
    kept, fed = 900 * (9 <= row.start.hour < 16), max(-row.watts, 0)
    return row.wh + kept, kept + fed, row.wh, fed


long(
    "a balance in Hungarian",
    SUNNY,
    "Idő,Fogyasztás Wh,Termelés Wh,Vételezés Wh,Betáplálás Wh",
    lambda r: joined(",", naive(r.start), *flows(r)),
)
for sign in (1, -1):
    long(
        f"a balance with a net meter, times {sign}",
        SUNNY,
        "Time,Load (W),PV (W),Meter (W)",
        lambda r, sign=sign: joined(",", naive(r.start), *flows(r)[:2], sign * r.watts),
    )

# Layouts that only their regularity explains.
for name, heading in (
    ("fractions of a day", lambda n, row: round(n / 48, 6)),
    ("fractions of an hour", lambda n, row: f"{(n + 1) / 2:g}h"),
    ("unknown signs", lambda n, row: f"kWh({row.start:%H-%M})"),
    ("words for noon", lambda n, row: {0: "Midnight", 24: "Noon"}.get(n, f"{row.start:%I:%M %p}")),
):
    wide(
        f"headings with {name}",
        HALVES,
        lambda day, heading=heading: ["Date", *itertools.starmap(heading, enumerate(day)), "Total kWh"],
        lambda day: [date(day), *kwh(day), total(day)],
    )
case(
    "rows from morning to morning",
    HOURS[7:55],
    table(
        joined(",", "Date", *each("{row.start:%R} kWh", HOURS[7:31])),
        (joined(",", date(shift), *kwh(shift)) for shift in (HOURS[7:31], HOURS[31:55])),
    ),
    "runs past midnight",
)
for header, pattern in (
    ("Hour", "{0:%-I}-{1:%-I %p}"),
    ("Hour", "{0:%H}_{1:%H}"),
    ("Time", "{0:%Hu%M}"),
    ("Tramo", "De {0:%H} a {1:%H} h"),
    ("Fra kl;Til kl", "{0.hour};{1.hour}"),
):
    long(
        f"hours such as {pattern}",
        HOURS,
        f"Date;{header};kWh",
        lambda r, p=pattern: f"{r.start:%F};{p.format(r.start, r.end)};{r.kwh}",
    )
for pattern in (
    "Uke {0:%V} {0:%d.%m.%Y %R}",
    "samedi {0.day} janvier {0.year} à {0:%Hh%M}",
    "{0.day} stycznia {0.year}, {0:%R}",
    "{0.day}. tammikuuta {0.year} klo {0:%H.%M}",
    "{0:%Y年%m月%d日} 星期六 {0:%R}",
    "Hour ending {1:%F %R}",
    "* {0:%F %R}",
    "{0:%H}-{1:%H} {0:%d.%m.%Y}",
):
    long(f"times such as {pattern}", HOURS, "Time;kWh", lambda r, p=pattern: f"{p.format(r.start, r.end)};{r.kwh}")
UNDER_DATES = [[f"{day:%A %d %B %Y};", *(f"{r.start:%R};{r.kwh}" for r in rows)] for day, rows in days(HOURS)]
case("a date above each day", HOURS, table("Time;kWh", itertools.chain(*UNDER_DATES)))
case(
    "a day to a column, with semicolons",
    HOURS,
    table(
        joined(";", "Hours (kWh)", *(day for day, _ in days(HOURS))),
        (joined(";", f"{hour:02} - {hour + 1:02}", *kwh(HOURS[hour::24])) for hour in range(24)),
    ),
)
long(
    "a description under each heading",
    HOURS,
    "Timestamp,P (kW),U (V)\nLocal time of the reading,Mean over the interval,Phase to neutral",
    lambda r: f"{naive(r.start)},{r.kw},231",
)
long(
    "a full column with no telling name",
    HOURS,
    "Start,Billed energy (kWh),Main incomer",
    lambda r: joined(",", naive(r.start), r.kwh if r.start.day == 20 else "", r.kwh),
    "for only 33% of the period",
)
long(
    "estimates beside readings",
    HOURS,
    "Start,Actual kWh,Estimated kWh",
    lambda r: joined(",", naive(r.start), *(r.kwh, "")[:: -1 if r.start.day == 21 else 1]),
    "were added up",
)
long(
    "earlier months above the hours",
    HOURS,
    "Start,kWh\n2023-11-01 00:00,3900\n2023-12-01 00:00,4100\n2024-01-01 00:00,3800",
    lambda r: f"{naive(r.start)},{r.kwh}",
    "totals of a longer period: 3, the first for 2023-11-01",
)
long(
    "rounded totals of days",
    HOURS,
    "Start,kWh",
    lambda r: f"{naive(r.start)},{r.kwh}",
    footer=[f"{day},{round(total(rows), -1)}" for day, rows in days(HOURS)],
)
for header, times in (("Start", "{0}"), ("From,To", "{0},{1}")):
    long(
        f"totals of hours, by {header}",
        QUARTERS,
        f"{header},kWh",
        lambda r, times=times: f"{times.format(naive(r.start), naive(r.end))},{r.kwh}",
        footer=[
            f"{times.format(naive(hour.start), naive(hour.end))},{total(QUARTERS[4 * n : 4 * n + 4])}"
            for n, hour in enumerate(HOURS)
        ],
    )
METERS = [("M1001", lambda r: round(r.kwh - 0.1, 3)), ("M1002", lambda r: 0.1)]
case(
    "meters named in their first rows",
    HOURS,
    table(
        "Meter,Start,kWh",
        (f"{name * (r is HOURS[0])},{naive(r.start)},{value(r)}" for name, value in METERS for r in HOURS),
    ),
    "M1001",
    "M1002",
)
for codes in (("P+", "P-"), ("kWh Del", "kWh Rec"), ("1.29.0 kWh", "2.29.0 kWh")):
    long(
        f"channels such as {codes[0]}",
        HOURS,
        "Time,Channel,kWh",
        lambda r, codes=codes: f"{naive(r.start)},{codes[0]},{r.kwh + 0.1:.3f}\n{naive(r.start)},{codes[1]},0.1",
    )
stacked("by sign", ("Site\nTime,kWh", lambda r: -0.1), ("Reading\nTime,kWh", lambda r: round(r.kwh + 0.1, 3)))


@pytest.mark.parametrize("name", FILES)
def test_a_layout_is_read_to_the_watt(name):
    text, rows, warned = FILES[name]
    recording = read(text)
    assert_same(recording, rows)
    assert [words for words in warned if words not in " ".join(recording.warnings)] == []


@pytest.mark.parametrize("name", ["two blocks, times", "stacked, by caption", "the caption 'Meter:,70011,,'"])
def test_a_workbook_is_read_alike(name):
    text, rows, _ = FILES[name]
    assert_same(read(workbook(Sheet1=[line.split(",") for line in text.splitlines()])), rows)


def test_what_a_stacked_table_says_was_fed_back_is_subtracted():
    lines = [f"{naive(row.start)},{{}}" for row in HOURS]
    found = read("\n".join(["Time,Delivered kWh", *lines, "Time,Received kWh", *lines]).format(*[2] * 72, *[0.5] * 72))
    assert (found.kwh, found.exported_kwh, set(found.watts)) == (144, 36, {1500})


def test_a_column_can_be_chosen_by_the_name_that_a_message_gives_it():
    text, rows, _ = FILES["a balance in Hungarian"]
    names = ("Vételezés Wh (import)", "Betáplálás Wh (export)")
    assert all(name in read(text).understood for name in names)
    assert_same(read(text, columns=names), rows)


@pytest.mark.parametrize(
    ("typed", "names"), [("L1+L2 + L3", ("L1", "L2", "L3")), ("A+B", ("A", "B")), ("A+ kWh + P+", ("A+ kWh", "P+"))]
)
def test_the_uploads_field_tells_a_plus_in_a_name_from_one_between_names(typed, names):
    assert UploadQuery(column=typed).options().columns == names


@pytest.mark.parametrize("hours", [1, 3, 24, 72])
def test_a_russian_export_is_the_same_in_its_code_page(hours):
    rows = HOURS[: hours + 1]
    text = table("Период;Потребление, Вт", (f"{row.start:%d.%m.%Y %H:%M};{row.watts}" for row in rows))
    assert_same(read(text.encode("cp1251")), rows)


def plain(rows, header="Time,kWh", footer=()):
    return table(header, [*(f"{naive(row.start)},{row.kwh}" for row in rows), *footer])


def changed(n, **fields):
    return [*HOURS[:n], HOURS[n]._replace(**fields), *HOURS[n + 1 :]]


DOUBTS = {
    "a total below": (plain(HOURS[:48], footer=[f"Total,{total(HOURS)}"]), "but its values add up to"),
    "a total in the title": (plain(HOURS[:48], f"Total usage: {total(HOURS)} kWh\nTime,kWh"), "kWh were read"),
    "a total for each day": (
        FILES["headings such as ({until})"][0].replace(f",{total(HALVES[48:96])},", ",999,"),
        "The first is 2024-01-21",
    ),
    "a total for a period": (
        FILES["totals with a start and an end"][0] + "2024-01-15;2024-01-22;9999\n",
        "totals 9,999",
    ),
    "a total beside phases": (
        table("Time,L1 kW,L2 kW,Total kW", (f"{naive(r.start)},{r.kw},{r.kw},{r.kw}" for r in HOURS)),
        "was read as the total of",
    ),
    "a counter that disagrees": (
        table("Time,Usage kWh,Reading kWh", (f"{naive(r.start)},{r.kwh},{r.total / 500}" for r in HOURS)),
        'may be meant: "Reading kWh"',
    ),
    "a column that ends early": (
        plain(HOURS[:24], footer=[f"{naive(row.start)}," for row in HOURS[24:]]),
        "is empty in 48 rows",
    ),
    "a short step": (plain(changed(30, start=HOURS[31].start - timedelta(minutes=5))), "is over 5 min"),
    "a wild value in a short file": (plain(changed(3, wh=900_000)[:8]), "far above the rest"),
    "a column with a less likely name": (
        table("Time,Import kWh,Heat pump kWh", (f"{naive(r.start)},{r.kwh},0.3" for r in HOURS)),
        'may be meant: "Heat pump kWh"',
    ),
    "a second meter with as much energy": (
        table(
            "Time,North kWh,South kWh",
            (f"{naive(a.start)},{a.kwh},{b.kwh}" for a, b in zip(HOURS, HOURS[::-1], strict=True)),
        ),
        'may be meant: "South kWh"',
    ),
    "first rows with no readable time": (plain(HOURS).replace("2024-01-20 00", "? 2024-01-20 00"), "no readable time"),
    "intervals with unknown headings": (
        table(
            "Date,Total kWh," + ",".join(f"slot {chr(97 + n) * 2}" for n in range(24)),
            (joined(",", day, total(rows), *kwh(rows)) for day, rows in days(HOURS)),
        ),
        "head their columns with times",
    ),
    "consumption beside production and export": (
        table("Time,Consumption kWh,Production kWh,Export kWh", (f"{naive(r.start)},{r.kwh},0.5,0.1" for r in HOURS)),
        "was not subtracted",
    ),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_reading_that_its_file_contradicts_gets_a_warning_with_the_cause(name):
    text, words = DOUBTS[name]
    warnings = read(text).warnings
    assert any(words in warning for warning in warnings), warnings


@pytest.mark.parametrize(
    "text",
    [
        plain(HOURS, footer=[f"Sum,{total(HOURS)}"]),
        plain(HOURS, f"Total usage (kWh):,{total(HOURS)}\n\nTime,kWh"),
        FILES["headings such as ({until})"][0],
    ],
    ids=["below", "in the title", "for each day"],
)
def test_totals_that_agree_are_noted_and_raise_no_doubt(text):
    recording = read(text)
    assert ("agrees with the file's own totals" in recording.understood, recording.warnings) == (True, ())


@pytest.mark.parametrize(
    ("kind", "line", "words"),
    [
        ("gzip", b"\n", "more than 20,000,000 rows"),
        ("gzip", b"2024-01-20 00:00:00,1234.5\n", "unpacks to more than 250 MB"),
        ("zip", b"\n", "more than 20,000,000 rows"),
        ("xlsx", b"<row><c><v>1</v></c></row>", "unpacks to more than 250 MB"),
    ],
)
def test_a_small_archive_of_too_much_is_refused_within_a_gigabyte(tmp_path, kind, line, words):
    piece, pieces = line * (10**7 // len(line)), 3 if line == b"\n" else 38
    if kind == "gzip":
        (tmp_path / "export").write_bytes(gzip.compress(piece, 1) * pieces)
    else:
        with zipfile.ZipFile(tmp_path / "export", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("xl/worksheets/sheet1.xml", piece * 3)
            if kind == "xlsx":  # the size that the archive states is enough
                archive.writestr("[Content_Types].xml", "")
                archive.filelist[0].file_size = len(piece) * pieces
    command = ["bash", "-c", 'ulimit -v 1000000; exec "$@"', "-", *WATTHERD, "load", tmp_path / "export"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


def test_a_days_total_has_the_decimal_mark_of_its_intervals():
    rows = (f"2024-01-{day};{24 * day},024;" + ";".join([f"{day},001"] * 24) for day in (20, 21))
    recording = read(table("Day;Total (kWh);" + ";".join(f"{hour:02}:00" for hour in range(24)), rows))
    assert (round(recording.kwh, 3), "agrees with the file's own totals" in recording.understood) == (984.048, True)


def test_three_words_may_stand_before_a_date():
    lines = [f"Hour beginning {row.start:%a %d %b %Y %H:%M},{row.kwh}" for row in WEEK]
    assert_same(read(table("Period,kWh", lines)), WEEK)


def test_a_sheet_of_more_rows_than_a_spreadsheet_has_is_refused():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("xl/worksheets/sheet1.xml", "<row/>" * 1_200_000)
    with pytest.raises(UserError, match="more than 1,100,000 rows"):
        read(file.getvalue())
