import codecs
import json

import pytest

from tests.helpers import wattherd
from wattherd.check.advice import site_warnings
from wattherd.site import SiteError, parse_site, read_site
from wattherd.site.hostlist import expand

GOOD = """\
[site]
name = "Labo de matériaux"
timezone = "Europe/Paris"

[[meters]]
name = "mains"
measures = "building"
driver = "http"
url = "http://127.0.0.1:9/"

[[limits]]
watts = 6000
window_minutes = 30

[[nodes]]
name = "pc[01-08]"
off_watts = 2
idle_watts = 62
full_watts = 82
"""


def faults(text):
    with pytest.raises(SiteError) as raised:
        parse_site(text)
    return raised.value.faults


@pytest.mark.parametrize(
    "raw",
    [
        GOOD.encode(),
        codecs.BOM_UTF8 + GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("\n", "\r\n").encode("utf-16"),
        GOOD.replace("\n", "\r").encode(),
        GOOD.rstrip().encode(),
        ("# ═══ Büro ═══\n" * 6 + GOOD).encode(),
    ],
    ids=["plain", "notepad", "notepad-unicode", "old-mac", "no-last-newline", "decorated"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, raw):
    (tmp_path / "site.toml").write_bytes(raw)
    site = read_site(tmp_path / "site.toml")
    assert (site.settings.name, len(site.nodes), site.limits[0].watts) == ("Labo de matériaux", 8, 6000)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (GOOD.encode("cp1252"), "site.toml:2: is not UTF-8"),
        (b"\0\1\2", "is not UTF-8"),
        (b"", "there are no nodes"),
        (b"#" * 9_000_000, "larger than 8 MB"),
        (b"a = " + b"[" * 5000, "is not TOML"),
        (b"a = " + b"9" * 5000, "is not TOML"),
    ],
    ids=["ansi", "binary", "empty", "huge", "nested", "long-number"],
)
def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path, raw, cause):
    (tmp_path / "site.toml").write_bytes(raw)
    with pytest.raises(SiteError, match=cause):
        read_site(tmp_path / "site.toml")


def test_every_fault_comes_at_once_with_its_line_and_cure():
    text = (
        GOOD.replace("Europe/Paris", "Europe/Pariss")
        .replace("watts = 6000", 'watts = 6 kW\nmeter = "main"')
        .replace("window_minutes", "window_minute")
        .replace("full_watts = 82", "full_watts = 50\ncores = 0")
    )
    assert faults(text) == (
        'site.toml:3: [site]: timezone "Europe/Pariss" is not a time zone; did you mean "Europe/Paris"?',
        "site.toml:12: `watts = 6 kW` has a unit after the number; write the plain number, in the key's unit",
        'site.toml:13: [[limits]] no. 1: meter names main, which no [[meters]] table has; did you mean "mains"?',
        'site.toml:14: [[limits]] no. 1: window_minute is not a known key; did you mean "window_minutes"?',
        "site.toml:20: [[nodes]] no. 1: full_watts is below idle_watts (62); give the draw with every core busy",
        "site.toml:21: [[nodes]] no. 1: cores must be at least 1, not 0",
    )


def test_a_missing_key_does_not_hide_a_fault_between_others():
    found = faults(
        GOOD.replace('name = "pc[01-08]"', 'name = "pc[08-01]"').replace("full_watts = 82", "full_watts = 50")
    )
    assert ["backwards" in found[0], "below idle_watts" in found[1]] == [True, True]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("watts = 6000", "watts = 6,5", "has a comma in a number"),
        ("watts = 6000", 'watts = "6000"', "must be a plain number"),
        ("watts = 6000", "watts = nan", "must be a finite number"),
        ("watts = 6000", "watts = true", "must be a plain number"),
        ("watts = 6000", "watts = -1", "must be at least 0"),
        ("watts = 6000", "watts = 6000\nwatts = 7000", "is given twice"),
        ("watts = 6000", "", "watts is missing"),
        ("watts = 6000", 'watts = 1\ndays = "Mon-Fry"', '"fry", which is not a day'),
        ("watts = 6000", 'watts = 1\nfrom = "8 am"', "24-hour clock"),
        ("watts = 6000", 'watts = 1\nfrom = "08:00"\nto = "08:00"', "the same time"),
        ("watts = 6000", 'watts = 1\nmeter = "mains"\nnodes = "pc[08-09]"', "names pc09"),
        ("window_minutes = 30", "window_minutes = 7", "must divide the day"),
        ('"building"', "“building”", "curly quotes"),
        ('"building"', "building", "without quotes"),
        ('"building"', '"nodes"', "no meter sees the office"),
        ("[[limits]]", "[limits]", "under the heading [[limits]]"),
        ("[[limits]]", "[[limit]]", 'did you mean "limits"?'),
        ("[site]", "version = 2\n[site]", "upgrade wattherd"),
        ("[site]", "sample_seconds = 5\n[site]", "belongs under the heading [site]"),
        ("pc[01-08]", "pc[01-08],pc03", "repeats pc03"),
        ("pc[01-08]", "pc[1-999999999999]", "more than 100,000"),
        ("pc[01-08]", "../pc", "a name is made of"),
        ("[[nodes]]", "[[bands]]\nup_to_watts=1\nnodes=1\n[[bands]]\nup_to_watts=2\nnodes=2\n[[nodes]]", "at most 1"),
    ],
)
def test_one_fault_gets_one_message(old, new, expected):
    (fault,) = faults(GOOD.replace(old, new))
    assert expected in fault


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("pc[08-11]", "pc08 pc09 pc10 pc11"),
        ("n[9-10]", "n9 n10"),
        ("a[1,3-4],b", "a1 a3 a4 b"),
        ("r[1-2]n[01-02]-ib", "r1n01-ib r1n02-ib r2n01-ib r2n02-ib"),
        ("a, b", "a b"),
    ],
)
def test_host_lists_expand_as_slurms_do(pattern, names):
    assert expand(pattern) == tuple(names.split())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("watts = 6000", "watts = 10", "below the nodes' standby draw of 16 W"),
        ("watts = 6000", "watts = 13.9", "for 13.9 kW, write 13900"),
        ("[[nodes]]", "[tariff.demand]\nper_kw_month = 9\n[[nodes]]", "write window_minutes = 15 in [[limits]]"),
        ("watts = 6000", "watts = 50", "no room to boot a node"),
        ("[site]", "[site]\noffice_max_watts = 7000", "the office alone can break"),
        ("[site]", "[site]\noffice_max_watts = 5980", "only some will run"),
        ("[site]", "[site]\nsample_seconds = 600", "under 6 readings"),
        ("[[limits]]\nwatts = 6000\nwindow_minutes = 30", "", "nothing holds the nodes back"),
    ],
)
def test_a_site_that_cannot_work_as_hoped_gets_a_warning(old, new, expected):
    assert site_warnings(parse_site(GOOD)) == []
    (warning,) = site_warnings(parse_site(GOOD.replace(old, new)))
    assert expected in warning


def test_init_writes_a_site_that_passes_check_and_never_overwrites(tmp_path):
    assert wattherd("init", cwd=tmp_path).returncode == 0
    checked = json.loads(wattherd("check", "--json", cwd=tmp_path).stdout)
    assert (checked["ok"], checked["warnings"]) == (True, [])
    assert {"subject": "meter mains", "result": "ok", "text": "reads 1.5 kW"} in checked["trials"]
    (tmp_path / "site.toml").write_text("mine")
    again = wattherd("init", cwd=tmp_path)
    assert (again.returncode, (tmp_path / "site.toml").read_text()) == (2, "mine")


def test_check_tells_a_wrong_file_from_a_meter_that_does_not_answer(tmp_path):
    (tmp_path / "site.toml").write_text(GOOD, encoding="utf-8")
    silent = wattherd("check", cwd=tmp_path)
    assert silent.returncode == 1
    assert "failed   meter mains" in silent.stdout
    (tmp_path / "site.toml").write_text(GOOD + "coers = 4\n", encoding="utf-8")
    wrong = wattherd("check", cwd=tmp_path)
    assert wrong.returncode == 2
    assert wrong.stderr == 'Error: site.toml:20: [[nodes]] no. 1: coers is not a known key; did you mean "cores"?\n'


def test_a_file_to_which_notepad_added_its_ending_is_named(tmp_path):
    (tmp_path / "site.toml.txt").write_text(GOOD)
    with pytest.raises(SiteError, match=r"saved it as .*site\.toml\.txt"):
        read_site(tmp_path / "site.toml")


BREAKER, NIGHT = "watts = 3000", 'watts = 4000\nwindow_minutes = 60\nfrom = "22:00"\nto = "06:00"'
HALF_HOURS, QUARTERS = "watts = 6000\nwindow_minutes = 30", "watts = 7000\nwindow_minutes = 15"


@pytest.mark.parametrize(
    ("limits", "tariff", "watts"),
    [
        ([BREAKER], "", 3000),
        ([BREAKER, NIGHT, QUARTERS, HALF_HOURS], "", 6000),
        ([BREAKER, NIGHT, HALF_HOURS, QUARTERS], "[tariff.demand]\nwindow_minutes = 15\nper_kw_month = 9\n", 7000),
    ],
)
def test_the_main_limit_is_the_one_that_guards_the_bill(limits, tariff, watts):
    meter = '[[meters]]\nname = "mains"\nmeasures = "building"\n'
    node = '[[nodes]]\nname = "n"\ncores = 1\noff_watts = 1\nidle_watts = 9\nfull_watts = 99\n'
    node += "boot_seconds = 9\nstop_seconds = 9\n"
    site = parse_site(meter + node + tariff + "".join(f"[[limits]]\n{limit}\n" for limit in limits))
    assert site.main_limit.watts == watts
