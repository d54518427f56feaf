"""The CSV exports, the event log and the retimed plan."""

import csv
import json
import os
import subprocess
import xml.etree.ElementTree as ET
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import cycle

import pytest
from report_fixtures import INJECTION_PAYLOAD
from scenario_fixtures import BUSY_FLOWS, CHECKOUT_DIRECTORY, build_crossroads

import rightofway
from rightofway.reporting.exports import format_csv
from rightofway.scenario.launch import SumoSimulation, build_sumo_command
from rightofway.scenario.signal_programs.reader import read_programs
from rightofway.scenario.sumo_files import write_xml
from rightofway.tasks.base.task import create_baseline
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.safety.audit import Audit
from rightofway.tasks.signals.task import SignalTask


def read_export(study_directory, name):
    return list(
        csv.DictReader((study_directory / "exports" / f"{name}.csv").read_text().splitlines())
    )


def read_sumo_loop_count(study_directory):
    loop = ET.parse(study_directory / "sumo-outputs/plan/seed-101/loops.xml").find("interval")
    return int(loop.get("nVehEntered"))


def find_advance_detector(study_directory):
    detectors = read_export(study_directory, "detectors")
    return next(row for row in detectors if (row["Lane"], row["Function"]) == ("nc_0", "Advance"))


def test_csv_tables_match_the_results(signal_study):
    results = json.loads((signal_study / "results.json").read_text())
    assert set(results["exports"]) == {path.name for path in (signal_study / "exports").iterdir()}
    rows = read_export(signal_study, "results")
    for name, metrics in results["controllers"].items():
        assert [float(row["delay_s"]) for row in rows if row["controller"] == name] == metrics[
            "delay_s"
        ]
    stored = results["details"]["sheets"][1]["rows"]
    assert [row["los"] for row in read_export(signal_study, "movements")] == [
        row["los"] for row in stored
    ]
    assert read_export(signal_study, "junctions")[0]["junction"] == f"'{INJECTION_PAYLOAD}"


def test_csv_escapes_formulas_but_not_numbers():
    names = "=A1", "+1", "-edge#0", "@x", " =A1", "\t=A1"
    text = format_csv([{"name": name, "value": -1.5} for name in (*names, 'a,"b"')])
    assert list(csv.reader(text.splitlines()))[1:] == [
        *([f"'{name}", "-1.5"] for name in names),
        ['a,"b"', "-1.5"],
    ]


def test_event_log_matches_the_program_and_sumo_loop_count(signal_study):
    events, detector = read_export(signal_study, "events-plan"), find_advance_detector(signal_study)
    assert [*events[0]] == ["TimeStamp", "DeviceId", "EventId", "Parameter"]
    times = [datetime.fromisoformat(row["TimeStamp"]) for row in events]
    assert times == sorted(times)

    def filter_events(parameter, codes):
        return [
            (int(row["EventId"]), (timestamp - times[0]).total_seconds())
            for row, timestamp in zip(events, times, strict=True)
            if row["Parameter"] == parameter and int(row["EventId"]) in codes
        ]

    first_cycle = [(1, 45), (7, 87), (8, 87), (9, 90), (10, 90), (11, 90), (1, 135)]
    assert filter_events(detector["Phase"], range(12))[:7] == first_cycle
    calls = [code for code, _ in filter_events(detector["Parameter"], (81, 82))]
    assert all(code == expected for code, expected in zip(calls, cycle((82, 81))))
    assert calls.count(82) == pytest.approx(read_sumo_loop_count(signal_study), abs=1)


def test_event_log_loads_in_atspm(signal_study):
    if not (python := os.environ.get("ATSPM_PYTHON")):
        pytest.skip("ATSPM_PYTHON does not name a Python that has atspm")
    script = CHECKOUT_DIRECTORY / "examples" / "atspm_measures.py"
    output = subprocess.check_output([python, script, signal_study / "exports", "plan"])
    measures, channel = json.loads(output), int(find_advance_detector(signal_study)["Parameter"])
    (total,) = (row["Total"] for row in measures["actuations"] if row["Detector"] == channel)
    assert total == pytest.approx(read_sumo_loop_count(signal_study), abs=1)
    shares = [row["Percent_AOG"] for row in measures["arrival_on_green"]]
    assert 0.3 < sum(shares) / len(shares) < 0.65  # arrivals are random, and greens 47% of the time
    assert measures["split_failures"]


@pytest.mark.parametrize("name", ["corridor", "crossings"])
def test_retimed_plan_matches_its_controller_and_passes_the_audit(tmp_path, name):
    if name == "crossings":
        options = "--sidewalks.guess", "--crossings.guess"
        name = build_crossroads(
            tmp_path, BUSY_FLOWS, netconvert=options, config='<begin value="17"/>'
        )
    scenario = rightofway.load_scenario(name, seconds=500, scale=0.2)
    task, config = SignalTask(scenario, SignalConfig()), scenario.config
    controller = create_baseline(task, "green-wave")
    write_xml(
        file := tmp_path / "plan.add.xml", "additional", task.build_fixed_plan([controller])[1]
    )
    files = ",".join(map(str, [*config.get_input_files("additional-files"), file]))
    with closing(SumoSimulation(replace(config, overrides={"additional-files": files}), 1)) as run:
        sumo, programs, last_shown_s = run.sumo, read_programs(run.sumo), {}
        audit = Audit(sumo, config.get_input_files("net-file", "additional-files"))
        while (now_s := sumo.simulation.getTime()) < config.end_s:
            sumo.simulationStep()
            audit.check_step(now_s)
            for program in programs:
                last_shown_s[
                    program.signal, sumo.trafficlight.getRedYellowGreenState(program.signal)
                ] = now_s
    assert not audit.faults.events
    for program in programs:
        offset_s, slots = controller.timing_plan[program.signal]
        assert program.cycle_s == sum(seconds for _, seconds in slots)
        assert {stage for stage, _ in slots} <= {phase.state for phase in program.phases}
        # The first stage ends at the time that `timing_plan` specifies.
        last_s = last_shown_s[program.signal, slots[0][0]]
        if last_s < config.end_s - 1:
            assert (last_s + 1 - offset_s - slots[0][1]) % program.cycle_s == 0


def test_gui_starts_sumo_gui_and_requires_a_display(grid, monkeypatch, tmp_path):
    assert build_sumo_command(replace(grid.config, has_gui=True), 1, tmp_path)[0].endswith(
        "sumo-gui"
    )
    with pytest.raises(rightofway.InputError, match="omit --engine"):
        rightofway.evaluate(grid, gui=True, engine="twin")
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(rightofway.InputError, match="needs a display"):
        rightofway.evaluate(grid, gui=True)
