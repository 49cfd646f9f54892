"""`simulate` and `report`."""

import json
import re

import pytest
from click.testing import CliRunner

from tests.helpers import ROOT, wattherd
from tests.report.study import JOBS, OFFICE, START, TARIFF, office_csv
from tests.tariffs.lab import HOUR, SITE, csv
from wattherd.cli import wattherd as cli
from wattherd.control import Controller
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.errors import UserError
from wattherd.report.costs import Figures
from wattherd.report.sweep import SweepPoint, choose, explain, swept_limit
from wattherd.site import parse_site, tariffs
from wattherd.store.recorder import Recorder
from wattherd.store.records import Sample
from wattherd.store.state_file import STATE_FILE, StateFile


def run(line, site=None):
    if site:
        with open("site.toml", "w") as file:
            file.write(site)
    result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    if result.exit_code:
        raise UserError(result.output)
    return json.loads(result.stdout) if "--json" in line else result.output


def test_simulate_prints_the_comparison_and_writes_one_page_that_needs_nothing(folder):
    (folder / "site.toml").write_text(SITE.replace('"Lab"', '"<script>Lab"') + TARIFF)
    done = wattherd("simulate", "--load", "load.csv", "--report", "out.html")
    assert re.search(r"Peak +3(\.0\d)? kW with control, 4 kW without, 3 kW for the office alone", done.stdout), done
    assert "Coarse data hides short peaks" in done.stderr
    page = (folder / "out.html").read_text()
    assert all(
        words in page for words in ("<svg", "Night timetable", "Assumptions", "Coarse data", "&lt;script&gt;Lab")
    )
    assert not re.search(r"<script|src=|url\(|https?:|@import|\bnan\b", page)


def test_the_figures_of_each_way_are_those_worked_out_by_hand(folder):
    report = run("report --load load.csv --no-sweep --night 20:00-05:00 --json", SITE + TARIFF)
    ours, always, night = (report["ways"][way] for way in ("wattherd", "always_on", "night"))
    assert report["office"] == {"peak_watts": 3000, "kwh": 6.81}
    assert [always[key] for key in ("peak_watts", "kwh", "work", "energy_cost", "co2_kg")] == [4000, 4, 16, 0.8, 1.6]
    assert (always["demand_cost_per_year"], always["cost_per_year"]) == (120, 120 + 8760 * 0.2)
    assert [night[key] for key in ("peak_watts", "kwh", "work", "demand_cost")] == [3000, 1, 4, 0]
    assert (ours["peak_watts"] < 3050, 10 < ours["work"] < 13) == (True, True)
    assert ours["work"] == report["work"]


def test_solar_surplus_costs_what_it_would_have_earned_and_emits_nothing(folder):
    (folder / "load.csv").write_text(office_csv([-750] * 4 + [100] * 4))
    site = SITE + TARIFF.replace("[tariff]", "[tariff]\nexport_per_kwh = 0.08")
    always = run("report --load load.csv --no-sweep --json", site)["ways"]["always_on"]
    assert (always["energy_cost"], always["co2_kg"]) == (0.75 * 0.08 + 1.25 * 0.2, 0.5)


def test_a_row_of_the_comparison_has_one_unit(folder):
    site = SITE.replace("full_watts = 250", "full_watts = 1e6")
    assert re.search(r"Energy +0 kWh +16,000 kWh", run("report --load load.csv --no-sweep", site))


def test_what_the_site_file_does_not_say_is_left_out_and_named(folder):
    text = run("report --load load.csv --no-sweep")
    assert ("Cost" in text, "No energy price is known" in text, "No demand charge is known" in text) == (
        False,
        True,
        True,
    )


def test_the_sweep_recommends_no_new_peak_unless_work_is_worth_it(folder):
    slow = [watts for watts in OFFICE[3:14] for _ in range(2)]
    (folder / "load.csv").write_text(office_csv(slow))
    sweep = run("report --load load.csv -o out.html --json", SITE.replace("3000", "3500") + TARIFF)["sweep"]
    (best,) = (trial for trial in sweep["trials"] if trial["recommended"])
    assert (sweep["recommended_watts"] <= 3000, best["figures"]["peak_watts"] <= 3015) == (True, True)
    work = [trial["figures"]["work"] for trial in sweep["trials"] if not trial["office_max_watts"]]
    assert (work == sorted(work), work[-1] > 1.3 * work[0]) == (True, True)
    assert "Set the limit to" in (folder / "out.html").read_text()
    valued = SITE + TARIFF.replace("[tariff]", "[tariff]\nwork_value_per_hour = 5")
    assert "Set the limit to 4 kW" in run("simulate --load load.csv --sweep", valued)


def test_an_office_that_jumps_is_offered_office_max_watts(folder):
    (folder / "load.csv").write_text(csv([1000] * 45 + [1500] * 10 + [7000] * 5 + [1000] * 30, "watts", START, 60))
    sweep = run("simulate --load load.csv --sweep --json")["sweep"]
    (guaranteed,) = (trial for trial in sweep["trials"] if trial["office_max_watts"])
    assert guaranteed["office_max_watts"] == 7000
    (plain,) = (t for t in sweep["trials"] if t["limit_watts"] == guaranteed["limit_watts"] and t is not guaranteed)
    assert guaranteed["figures"]["peak_watts"] < plain["figures"]["peak_watts"]


def trial(watts, most, peak, work):
    return SweepPoint(
        watts, most, False, Figures(*[None] * 11)._replace(peak_watts=peak, work=work, cost_per_year=work)
    )


def recommend(*trials):
    best = choose(trials, 3000, 3015, tariffs.Tariff())
    rows = [each._replace(recommended=each is best) for each in trials]
    return best.limit_watts, explain(rows, 3000, 3015, tariffs.Tariff())


def test_a_limit_under_which_no_work_is_done_is_not_recommended():
    watts, why = recommend(trial(1000, None, 3000, 0), trial(2850, None, 3095, 70), trial(3000, None, 3100, 100))
    assert (watts, "Its peak is 100 W above the office's own 3 kW" in why) == (3000, True)


def test_the_next_limit_up_is_quoted():
    why = recommend(trial(2850, None, 3000, 80), trial(3000, None, 3100, 100))[1]
    assert "At 3 kW the nodes would do 25% more work, for 20.00 more" in why


def test_the_recommended_limit_leads_with_the_figures_that_a_run_under_it_gives(folder):
    site = SITE.replace("sample_seconds = 60", "sample_seconds = 15").replace("3000", "6000") + TARIFF
    first = run("report --load load.csv --json", site)
    sweep, text = first["sweep"], run("report --load load.csv")
    (best,) = (trial for trial in sweep["trials"] if trial["recommended"])
    ways = run("report --load load.csv --no-sweep --json", site.replace("6000", f"{best['limit_watts']}"))["ways"]
    saved = 12 * 10 * (4000 - ways["wattherd"]["peak_watts"]) / 1000
    assert (best["figures"], sweep["saving_per_year"]) == (ways["wattherd"], pytest.approx(saved, abs=0.02))
    assert [first["read"][key] for key in ("kwh", "peak_watts")] == [pytest.approx(6.8125, abs=0.001), 3000]
    lead = rf"Read from.*6\.8 kWh.*3 kW.*4 h.*\n\nSet the limit to {best['limit_watts'] / 1000:g} kW on 15-minute"
    assert re.match(rf"{lead} means\.\nIt saves {saved:.0f} EUR a year.*place of the 6 kW limit", text, re.DOTALL), text


def test_the_templates_tariff_needs_only_its_comment_signs_removed():
    text = (ROOT / "host/wattherd/site/example.toml").read_text()
    block = re.search(r"# \[tariff\].*?\n\n", text, re.DOTALL)[0]
    site = parse_site(text.replace(block, re.sub(r"(?m)^# ", "", block)))
    assert site.tariff.demand.window_minutes == site.main_limit.window_minutes


def test_no_saving_is_claimed_for_a_cluster_that_does_not_run(folder):
    text = run("report --load load.csv --no-sweep -o out.html", SITE.replace("3000", "500") + TARIFF)
    assert ("no saving is claimed" in text, "The nodes do no work" in (folder / "out.html").read_text()) == (True, True)


def test_a_load_outside_the_bills_hours_gives_no_recommendation(folder):
    report = run("report --load load.csv --json -o out.html", SITE + TARIFF + "months = [7]")
    assert (report["sweep"], "no limit can be recommended" in report["warnings"][-1]) == (None, True)


NIGHTLY = 'watts = 4000\nwindow_minutes = 60\nfrom = "22:00"\nto = "06:00"'


@pytest.mark.parametrize(
    ("limits", "demand", "after"),
    [
        (["watts = 15000", "watts = 6000\nwindow_minutes = 30"], None, [(15000, 0, ""), (1, 30, "")]),
        (["watts = 6000\nwindow_minutes = 30"], 'days = "Mon-Fri"', [(1, 15, "Mon-Fri")]),
        (["watts = 15000"], "", [(15000, 0, ""), (1, 15, "")]),
        ([NIGHTLY], "", [(4000, 60, "from 22:00 to 06:00"), (1, 15, "")]),
        ([], None, [(1, 15, "")]),
    ],
)
def test_the_limit_to_set_has_the_bills_window_and_hours_and_leaves_the_others(limits, demand, after):
    text = SITE[: SITE.index("[[limits]]")] + "".join(f"[[limits]]\n{limit}\n" for limit in limits)
    site = swept_limit(parse_site(text + ("" if demand is None else TARIFF + demand))).at(1)
    assert [(limit.watts, limit.window_minutes, limit.hours_words) for limit in site.limits] == after


def test_a_sweep_whose_longer_samples_change_the_work_says_so(folder):
    site = SITE.replace("sample_seconds = 60", "sample_seconds = 5").replace("3000", "2500")
    assert re.search(
        r"quicker runs gave .* \d+% less work", run("simulate --load load.csv --sweep --json", site)["warnings"][-1]
    )
    assert "sweep" not in " ".join(run("simulate --load load.csv --sweep --json", SITE)["warnings"])


def test_simulate_shows_what_a_guarantee_costs(folder):
    site = SITE.replace("[site]", "[site]\noffice_max_watts = 5000")
    report = run("simulate --load load.csv --json", site)
    assert (report["work"] < report["without_guarantee"]["work"], report["limits"][0]["windows_over"]) == (True, 0)
    assert "The guarantee of office_max_watts costs" in run("simulate --load load.csv")


def test_a_late_meter_changes_the_run_and_is_named_everywhere(folder):
    site = SITE.replace('measures = "office"', 'measures = "building"')
    prompt, late = (
        run("simulate --load load.csv --json", site),
        run("simulate --load load.csv --meter-delay 180 --json"),
    )
    assert (late["work"] != prompt["work"], late["meters"][0]["delay_seconds"]) == (True, 180)
    assert [each["meters"][0]["sources"]["delay_seconds"] for each in (prompt, late)] == ["assumed", "chosen"]
    text = run(
        "report --load load.csv --no-sweep -o out.html", site.replace('"building"', '"building"\ndelay_seconds = 180')
    )
    assert all(
        "a delay of 3 min (stated in the site file)" in each for each in (text, (folder / "out.html").read_text())
    )
    assert run("simulate --load load.csv --json")["work"] == late["work"]


def test_the_meter_that_the_host_has_learnt_is_played(folder, monkeypatch):
    (folder / "data").mkdir()
    (folder / "data" / STATE_FILE).write_text("{")
    text = run("simulate --load load.csv --data data")
    assert ("memory.json is damaged" in text, "played as prompt (assumed)" in text) == (True, True)
    StateFile(folder / "data" / STATE_FILE, "").save({"controller": Controller(parse_site(SITE)).memory()})
    monkeypatch.setattr(
        Controller, "meter_findings", lambda _: (MeterFinding("office", MeterTiming(20, 90), "learnt"),)
    )
    text = run("simulate --load load.csv --data data")
    assert "a new value every 90 s, a delay of 20 s, no averaging (learnt by the host)" in text


def test_the_sweep_varies_the_limit_with_a_window_and_not_a_breaker_before_it(folder):
    report = run("report --load load.csv --json", SITE.replace("[[limits]]", "[[limits]]\nwatts = 15000\n[[limits]]"))
    assert [trial["limit_watts"] for trial in report["sweep"]["trials"] if trial["present"]] == [3000]


def test_a_job_list_gives_waiting_times(folder):
    (folder / "jobs.swf").write_text(JOBS)
    ways = run("report --load load.csv --jobs jobs.swf --no-sweep --json")["ways"]
    waits = {way: figures["waits"] for way, figures in ways.items()}
    assert [waits[way]["finished"] for way in ways] == [2, 2, 2, 1]
    assert waits["always_on"]["mean_wait_hours"] < 0.05 < 0.2 < waits["wattherd"]["mean_wait_hours"]
    assert ways["idle_off"]["kwh"] < ways["always_on"]["kwh"] - 0.4
    assert ways["always_on"]["work"] == pytest.approx(2 + 1 / 3, abs=0.1)


def test_slack_gives_jobs_deadlines_and_counts_the_late(folder):
    (folder / "jobs.swf").write_text(JOBS)
    ways = run("report --load load.csv --jobs jobs.swf --slack-hours 1 --no-sweep --json")["ways"]
    assert [figures["waits"]["late"] for figures in ways.values()] == [0, 0, 0, 1]


def test_no_way_peaks_below_the_office_on_a_jump_that_means_hide(folder):
    site = SITE.replace("window_minutes = 15", "").replace("window_minutes = 30", "")
    (folder / "data").mkdir()
    recorder = Recorder(folder / "data")
    samples = [Sample(START + 10 * n, 10, 9000 if n == 50 else 500, 0, 1000, 0, 0, 0) for n in range(360)]
    recorder.write(samples, parse_site(site))
    recorder.close()
    ways = run("report --data data --from 2026-03-02 --to 2026-03-02 --json", site)["ways"]
    assert min(way["peak_watts"] for way in ways.values()) == 9000


def test_a_real_period_with_a_gap(folder):
    (folder / "data").mkdir()
    recorder = Recorder(folder / "data")
    minutes = [*range(60), *range(120, 180)]
    samples = [Sample(START + 60 * n, 60, 2500, 500, 1000, 2, 3000, 2) for n in minutes]
    recorder.write(samples, parse_site(SITE))
    recorder.close()
    report = run("report --data data --from 2026-03-02 --to 2026-03-02 --sweep --json -o out.html", SITE + TARIFF)
    ours, always = report["ways"]["wattherd"], report["ways"]["always_on"]
    assert [ours[key] for key in ("peak_watts", "kwh", "work", "energy_cost", "co2_kg")] == [3000, 1, 4, 0.2, 0.4]
    assert (ours["demand_cost_per_year"], always["demand_cost_per_year"], always["peak_watts"]) == (60, 120, 3500)
    assert (report["simulated"], "For 60 min of the period nothing" in report["warnings"][0]) == (False, True)
    with pytest.raises(UserError, match="too little was recorded"):
        run("report --data data --from 2026-04-01 --to 2026-04-02")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate --load none.csv", "cannot be read"),
        ("simulate --load site.toml", "site.toml"),
        ("simulate --load short.csv", "too short"),
        ("simulate --load load.csv --report load.csv", "is an input too"),
        ("simulate --load load.csv --report no/out.html", "cannot be written"),
        ("simulate --load load.csv --jobs load.csv", "load.csv:1: is not a job"),
        ("simulate --load load.csv --slack-hours 3", "--jobs"),
        ("simulate --load load.csv --jobs x --slack-hours nan", "from 0 to"),
        ("simulate --load load.csv --night 25:00-3", "20:00-06:00"),
        ("simulate --load load.csv --meter-delay nan", "from 0 to 600"),
        ("simulate --load load.csv --meter-refresh -1", "from 0 to 900"),
        ("report --data . --meter-delay 20", "a real period is measured"),
        ("report", "--load"),
        ("report --data nowhere", "no history"),
        ("report --data . --from 2026-03-02 --to 2026-03-01", "must end after"),
        ("report --data . --from 0001-01-01", "1971"),
        ("report --load load.csv --from 2026-03-02", "played whole"),
    ],
)
def test_bad_input_is_refused_with_its_cause(folder, line, cause):
    (folder / "short.csv").write_text(csv([1, 2, 3], "watts", START, HOUR / 360))
    with pytest.raises(UserError, match=cause):
        run(line)


def test_the_docs_name_every_key_and_flag_and_their_examples_are_valid():
    docs = {name: (ROOT / "docs" / f"{name}.md").read_text() for name in ("tariffs", "report")}
    models = (tariffs.Tariff, tariffs.Period, tariffs.DemandCharge, tariffs.Feed, tariffs.Rule)
    keys = {field.alias or name for model in models for name, field in model.model_fields.items()}
    assert {key for key in keys if not re.search(rf"[`.]{key}\b", docs["tariffs"])} == set()
    flags = {
        flag for name in ("simulate", "report") for each in cli.get_command(None, name).params for flag in each.opts
    }
    flags -= {flag for each in cli.get_command(None, "load").params for flag in each.opts}
    assert {
        flag for flag in flags - {"--site", "--data"} if f"{flag} " not in docs["report"].replace("`", " ")
    } == set()
    for example in re.findall(r"```toml\n(.*?)```", "".join(docs.values()), re.DOTALL):
        parse_site(SITE + example)
