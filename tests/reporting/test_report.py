"""The HTML report, in a browser, against the results that it is rendered from."""

import json
import re
import shutil
import xml.etree.ElementTree as ET
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from browsers import PHONE_VIEWPORT, open_page
from report_fixtures import INJECTION_PAYLOAD, create_report
from scenario_fixtures import TESTS_DIRECTORY
from scipy import stats

from rightofway import InputError
from rightofway.engine import trajectory
from rightofway.reporting import replay, verdict
from rightofway.studies.results import read_results, render_stored_report
from rightofway.tasks.base.loading import read_controller
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.runtime.baselines import DriverParams
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.signals.evaluation import run_in_sumo
from rightofway.tasks.signals.reporting.sections import get_level_of_service
from rightofway.tasks.signals.task import SignalTask
from rightofway.tasks.vehicles.controller import FleetController

READ_ROWS_JS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
READ_CANVASES_JS = "all => all.map(each => each.toDataURL())"


@pytest.fixture(scope="module")
def results(signal_study):
    return json.loads((signal_study / "results.json").read_text())


@pytest.fixture(scope="module")
def page(browser, signal_study):
    with open_page(browser, (signal_study / "report.html").as_uri()) as loaded_page:
        yield loaded_page


def read_table_rows(page, table):
    return page.locator(f"#{table} tbody tr").evaluate_all(READ_ROWS_JS)


def format_interval(values, sign=""):
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):{sign}.1f} ± {half_width:.1f}"


def format_change(values, plan_values):
    return format_interval(100 * np.subtract(values, plan_values) / np.mean(plan_values), "+") + "%"


def assert_phone_layout_and_axis_units(page):
    titles = page.locator(".xtitle, .ytitle").all_text_contents()
    assert len(titles) == 2 * page.locator(".chart").count() > 0
    assert all(re.search(r"\(.+\)$", title) for title in set(titles) - {"Seed", "Mode"})
    page.set_viewport_size(PHONE_VIEWPORT)
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_verdict_follows_the_title_and_matches_the_results(page, results):
    delays_s, plan_delays_s = (
        results["controllers"][item]["delay_s"] for item in (results["delivered"], "plan")
    )
    verdict = page.locator("h1 + #verdict").inner_text()
    assert (
        f"plan's {fmean(plan_delays_s):.1f} s to {fmean(delays_s):.1f} s "
        f"({format_change(delays_s, plan_delays_s)})" in verdict
    )
    assert [item.strip() for item in page.locator("#key-metrics dd").all_text_contents()] == [
        f"{format_interval(plan_delays_s)} s",
        f"{format_interval(delays_s)} s",
        format_change(delays_s, plan_delays_s),
    ]
    worst = int(np.argmax(np.subtract(delays_s, plan_delays_s)))
    numbers = re.findall(r"\d+(?:\.\d)?", page.inner_text("#worst-seed"))[2:]
    assert numbers == [str(101 + worst), f"{delays_s[worst]:.1f}", f"{plan_delays_s[worst]:.1f}"]
    assert "level of service" in page.inner_text("#regressions")


def test_every_table_matches_the_results(page, results):
    controllers, plan = results["controllers"], results["controllers"]["plan"]
    retimed = {"plan": plan, results["retimed"]["kind"]: results["retimed"]["metrics"]}

    def format_comparison(name, metrics, metric):
        return [
            format_interval(metrics[metric]),
            format_change(metrics[metric], plan[metric]) * (name != "plan"),
        ]

    def format_main_row(name, metrics):
        format_specs = {"waiting_s": ".1f", "stops": ".2f", "throughput_veh_h": ",.0f"}
        means = [
            format(fmean(metrics[metric]), format_spec)
            for metric, format_spec in format_specs.items()
        ]
        totals = [f"{sum(metrics[metric]):,}" for metric in ("collisions", "emergency_braking")]
        worst = f"{max(metrics['delay_s']):.1f}"
        return [name, *format_comparison(name, metrics, "delay_s"), worst, *means, *totals]

    def format_twin_row(name, metrics):
        twin_mean, sumo_mean = fmean(metrics["delay_s"]), fmean(controllers[name]["delay_s"])
        return [
            name,
            "10",
            f"{sumo_mean:.1f}",
            f"{twin_mean:.1f}",
            f"{twin_mean / sumo_mean - 1:+.1%}",
        ]

    expected = {
        "results": [
            [*format_main_row(n, metrics), str(sum(metrics["audit_faults"]))]
            for n, metrics in controllers.items()
        ],
        "retimed": [
            [*format_main_row(n, metrics), str(sum(metrics["audit_faults"]))]
            for n, metrics in retimed.items()
        ],
        "emissions": [
            [
                name,
                *format_comparison(name, metrics, "co2_g_km"),
                *format_comparison(name, metrics, "fuel_g_km"),
            ]
            for name, metrics in controllers.items()
            if name in ("plan", results["delivered"])
        ],
        "twin": [format_twin_row(*item) for item in results["twin"].items()],
        "selection": [
            [name, str(len(metrics)), f"{fmean(metrics):.1f}"]
            for name, metrics in results["selection"]["delay_s"].items()
        ],
        "audit": [[name, "none"] for name in controllers],
    }
    for table in results["details"]["sheets"]:
        expected[table["name"]] = [
            [format(pair[0][key], format_spec) for key, _, format_spec in table["labels"]]
            + [
                format(row[key], format_spec)
                for row in pair
                for key, _, format_spec in table["figures"]
            ]
            for pair in zip(table["rows"][::2], table["rows"][1::2], strict=True)
        ]
    assert {name: read_table_rows(page, name) for name in expected} == expected
    assert len(read_table_rows(page, "switches")) == sum(
        map(len, results["switches"][results["delivered"]])
    )
    tables = page.locator("table").evaluate_all("all => all.map(each => each.id)")
    assert set(tables) <= {*expected, "switches", "settings"}
    dots = page.locator(".chart").first.evaluate("chart => chart.data[0].y")
    assert dots == pytest.approx(plan["delay_s"], abs=0.006)


def test_movement_tables_match_sumo_outputs(signal_study, results):
    junctions, movements = (item["rows"][::2] for item in results["details"]["sheets"][:2])
    plan = results["controllers"]["plan"]
    assert junctions[0]["vehicles"] == pytest.approx(plan["vehicles"][0], abs=3)
    assert 0.8 < junctions[0]["delay_s"] / plan["delay_s"][0] < 1.02  # the exits are left out
    by_name = {row["movement"]: row for row in movements}
    assert by_name.keys() == {f"{direction}B through" for direction in "NESW"} | {
        "EB left",
        "NB right",
    }
    jams = ET.parse(signal_study / "sumo-outputs/plan/seed-101/jams.xml").iter("interval")
    jams_m = [float(item.get("maxJamLengthInMeters")) for item in jams]
    assert by_name["SB through"]["queue_95_m"] == pytest.approx(np.percentile(jams_m, 95), abs=9)
    assert by_name["SB through"]["storage_m"] == pytest.approx(193, abs=4)
    greens = results["details"]["sheets"][2]["rows"][::2]
    assert {(row["shortest_green_s"], row["longest_green_s"]) for row in greens} == {(42, 42)}


def test_verdict_reports_inconclusive_results_and_mode_regressions():
    plan = {"delay_s": [30, 31, 32], "delay_car_s": [30, 31, 32], "delay_bus_s": [10, 11, 12]}
    metrics = {"delay_s": [10, 40, 20], "delay_car_s": [9, 40, 19], "delay_bus_s": [20, 22, 23]}
    results = {"delivered": "learned", "controllers": {"plan": plan, "learned": metrics}}
    assert verdict.is_inconclusive(results)
    assert verdict.describe_regressions(results) == ["Delay by bus rises from 11.0 s to 21.7 s."]
    assert "2 of 3 seeds" in verdict.describe_worst_seed(results | {"seeds": [1, 2, 3]})
    metrics["delay_s"] = [10, 12, 13]
    assert not verdict.is_inconclusive(results)


def test_levels_of_service_include_their_upper_limits():
    delays_s = 0, 10, 10.1, 20, 35, 55, 80, 80.1
    assert "".join(map(get_level_of_service, delays_s)) == "AABBCDEF"


def test_the_replay_plays_scrubs_and_zooms(page, results):
    def read_canvases():
        return page.locator(".panes canvas").evaluate_all(READ_CANVASES_JS)

    before = read_canvases()
    assert before[0] != before[1]
    page.locator("#time-slider").fill("299")
    assert page.inner_text("#clock") == "0:05:00"
    plan = results["controllers"]["plan"]
    on_road = int(page.locator(".panes output").first.inner_text().split()[0])
    assert on_road == pytest.approx(plan["vehicles"][0] * (1 - plan["arrived"][0]), abs=2)
    scrubbed = read_canvases()
    page.click("#zoom-in")
    assert len({*before, *scrubbed, *read_canvases()}) == 6
    page.locator("#time-slider").fill("250")
    page.select_option("#speed", "100")
    page.click("#play")
    page.locator("#clock", has_text="0:05:00").wait_for()
    assert page.inner_text("#play") == "Play"


def test_names_are_escaped_and_page_supports_print_and_phones(page):
    assert read_table_rows(page, "junctions")[0][0] == INJECTION_PAYLOAD
    assert page.locator("#location option").last.text_content() == INJECTION_PAYLOAD
    assert "<img src=x>" in page.locator("pre").first.inner_text()
    assert not page.locator("img").count()
    assert page.pdf().startswith(b"%PDF")
    assert_phone_layout_and_axis_units(page)


UNTUNED_CONTROLLERS = {  # with parameters set, to skip baseline tuning
    "motorway": RampController("alinea", metadata={"law": {}}),
    "highway": FleetController("greedy", metadata={"law": {}}),
    "town": DrivingController(
        "rule-based", metadata=DriverParams()._asdict(), config=DrivingConfig(trips=1)
    ),
}


@pytest.mark.parametrize(
    ("scenario", "seconds", "headings"),
    [
        ("motorway", 150, {"Meters", "Speed contours", "Rates and queues"}),
        ("highway", 40, {"Flow against density", "Trajectories", "Rates and queues"}),
        ("town", 100, {"The first trips", "Routes and speed profiles"}),
    ],
)
def test_each_task_has_its_report_sections(browser, tmp_path, scenario, seconds, headings):
    results = create_report(scenario, UNTUNED_CONTROLLERS[scenario], tmp_path, [101], seconds)
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert headings <= set(page.locator("h3").all_text_contents())
        assert page.inner_text("#verdict") == verdict.format_verdict(results)
        before = set(page.locator(".panes canvas").evaluate_all(READ_CANVASES_JS))
        page.locator("#time-slider").fill("9")
        assert before.isdisjoint(page.locator(".panes canvas").evaluate_all(READ_CANVASES_JS))
        assert_phone_layout_and_axis_units(page)
    if scenario == "highway":  # on a ring, Edie's flow equals the `flow_veh_h` metric
        dots = json.loads(
            re.findall(r'json">(\{"data".*?)</script>', render_stored_report(tmp_path))[3]
        )
        flow_veh_h = results["controllers"]["plan"]["flow_veh_h"][0]
        assert fmean(dots["data"][0]["y"]) == pytest.approx(flow_veh_h, rel=0.05)


def test_recordings_and_replays_are_truncated_at_their_limits(grid, monkeypatch):
    monkeypatch.setattr(trajectory, "MAX_SAMPLES", 2000)
    monkeypatch.setattr(replay, "MAX_SAMPLES", 500)
    config = replace(grid.config, end_s=150, is_recorded=True)
    run = run_in_sumo(config, grid.network, read_controller(SignalTask, "plan"), 1, None)
    (recording,) = run.trajectories
    assert (
        recording.is_truncated
        and 2000 <= len(recording.samples) < 2100
        and recording.duration_s < 150
    )
    (scene,) = replay.pack_replay_scenes({"plan": run.trajectories})
    assert scene["is_cut"]
    assert 400 < np.count_nonzero(recording.samples["frame"] < scene["sides"][0]["frames"]) <= 500


def test_a_run_too_short_to_reach_a_signal_still_has_a_report(tmp_path):
    create_report("junction", "max-pressure", tmp_path, [101], seconds=30)
    assert "makes no difference" in render_stored_report(tmp_path)


def test_results_of_the_first_release_still_open():
    page = render_stored_report(TESTS_DIRECTORY / "format-1" / "study")
    assert "The learned controller cuts delay" in page
    assert 'id="replay"' not in page


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "results.json: damaged"),
        (lambda text: "[]", "results.json: damaged"),
        (lambda text: text.replace('"seeds"', '"sees"'), "damaged.*lacks 'seeds'"),
        (lambda text: text.replace('"delay_s": [', '"delay_s": ["x",', 1), "damaged"),
        (lambda text: text.replace('"scale": 1.0', '"scale": NaN'), "NaN is not a number"),
        (lambda text: text.replace('"signals",', '"boats",'), "results.json: task is 'boats'"),
        (lambda text: text.replace('_version": 1', '_version": 2'), "from a later release"),
    ],
)
def test_damaged_results_raise_input_error(signal_study, tmp_path, damage, message):
    (tmp_path / "results.json").write_text(damage((signal_study / "results.json").read_text()))
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)


def test_damaged_recording_raises_input_error(signal_study, tmp_path):
    shutil.copy(signal_study / "results.json", tmp_path)
    content = (signal_study / "recording.json.gz").read_bytes()
    (tmp_path / "recording.json.gz").write_bytes(content[:500])
    with pytest.raises(InputError, match=r"recording\.json\.gz: damaged"):
        render_stored_report(tmp_path)
