"""The viewer's simulation, session, server and page."""

import json
import shutil
import socket
import time
from contextlib import closing
from threading import Thread

import pytest
from browsers import PHONE_VIEWPORT, open_page
from report_fixtures import INJECTION_PAYLOAD

from rightofway import InputError, load_scenario
from rightofway.cli import main
from rightofway.studies.config import ScenarioSettings
from rightofway.tasks.api import load_controller
from rightofway.tasks.registry import choose_task
from rightofway.tasks.vehicles.config import FleetConfig
from rightofway.tasks.vehicles.controller import FleetController
from rightofway.viewer.options import read_viewer_options
from rightofway.viewer.server import make_app, open_server
from rightofway.viewer.session import Session
from rightofway.viewer.simulation import LiveRunHost

ORIGIN = "http://127.0.0.1:8642"
EMERGENCY_MODE = 5  # index in MODES


@pytest.fixture
def host():
    with closing(LiveRunHost()) as live_run_host:
        yield live_run_host


def start_run(host, name, controller, seconds=None):
    scenario = load_scenario(name, seconds)
    task_class = choose_task(scenario)
    loaded = load_controller(controller, task_class.spec.name)
    host.start(
        task_class.prepare_scenario(scenario),
        task_class.with_fallback(loaded, load_controller("plan", task_class.spec.name)),
        1,
    )


def create_client(study_directory):
    session = Session(read_viewer_options(str(study_directory), None, ScenarioSettings(), None))
    app = make_app(session, 8642)
    app.config["SERVER_NAME"] = "127.0.0.1:8642"
    return app.test_client()


def test_demand_and_vehicle_count_change_during_a_run(host):
    def count_vehicles_after(seconds):
        return host.call_live_run("advance_simulation", seconds)["metrics"]["vehicles"]

    start_run(host, "grid", "plan", 600)
    baseline_count = count_vehicles_after(100)
    host.call_live_run("set_demand", 2.0)
    assert count_vehicles_after(100) > 1.3 * baseline_count
    host.call_live_run("set_demand", 0.0)
    assert count_vehicles_after(300) <= 8  # vehicles inserted in the last step
    start_run(host, "highway", "plan", 300)
    assert count_vehicles_after(30) == 60
    host.call_live_run("add_vehicles", -10)
    assert count_vehicles_after(1) == 50
    host.call_live_run("add_vehicles", 4)
    assert count_vehicles_after(60) == 54


def test_lane_closure_creates_a_queue_that_clears_on_reopening(host):
    start_run(host, "grid", "max-pressure", 600)
    baseline_queue = host.call_live_run("advance_simulation", 60)["metrics"]["queued"]
    host.call_live_run("toggle_closure", "A0A1_0")
    closure_queue = host.call_live_run("advance_simulation", 150)["metrics"]["queued"]
    host.call_live_run("toggle_closure", "A0A1_0")
    assert (
        closure_queue
        > max(baseline_queue, host.call_live_run("advance_simulation", 300)["metrics"]["queued"])
        + 10
    )
    host.call_live_run("send_ambulance")
    assert any(
        road_user[-1] == EMERGENCY_MODE
        for road_user in host.call_live_run("advance_simulation", 5)["road_users"]
    )


def test_stuck_detector_before_any_vehicle_triggers_the_fallback(host):
    start_run(host, "grid", "max-pressure", 600)
    host.call_live_run("toggle_outage", "A0A1_0", "stuck")
    host.call_live_run("advance_simulation", 200)
    assert ("fixed time", ["A1"]) in [
        (switch["to"], switch["area"]) for switch in host.call_live_run("get_history")["switches"]
    ]


def test_baseline_inherits_the_fleet_share_of_the_controller_file(tmp_path, monkeypatch):
    FleetController("plan", config=FleetConfig(share=0.5)).save(file := tmp_path / "half")
    session, started = Session(read_viewer_options("ring", str(file), ScenarioSettings(), None)), []
    monkeypatch.setattr(session, "_call_actor", lambda *arguments: started.append(arguments))
    session.start("ring", "plan", 1, True)
    assert started[0][2].config.share == 0.5


def test_ramp_and_driving_tasks_run_live(host):
    start_run(host, "motorway", "plan", 150)
    host.call_live_run(
        "toggle_outage", load_scenario("motorway", 150).network.lane_ids[-1], "stuck"
    )
    frame = host.call_live_run("advance_simulation", 1000)
    assert frame["has_ended"] and frame["time_s"] == 150 and len(frame["failed"]) == 1
    start_run(host, "town", "plan", 100)
    assert any(
        road_user[-1] == EMERGENCY_MODE
        for road_user in host.call_live_run("advance_simulation", 3)["road_users"]
    )
    with pytest.raises(InputError, match="no roadside detectors"):
        host.call_live_run("toggle_outage", "any", "dead")
    assert host.call_live_run("get_history")["history"]


def test_page_shows_a_fallback_switch_and_runs_training(browser, signal_study, tmp_path):
    options = read_viewer_options(str(signal_study), "max-pressure", ScenarioSettings(), tmp_path)
    with open_server(options, 0) as (server, session):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.port}/"
        with open_page(browser, address) as page:
            assert page.locator("#location option").last.text_content() == INJECTION_PAYLOAD
            page.select_option("#lane", label="nc_0")
            page.click("#outage")
            page.select_option("#speed", "30")
            page.locator(
                "#switches li", has_text=f"{INJECTION_PAYLOAD} switched to fixed time"
            ).wait_for()
            assert page.inner_text("#outage") == "Repair its detector"
            page.fill("#minutes", "30")
            page.click("#train")
            page.locator("#curve .point").first.wait_for()
            page.locator("#delay-chart .legendtext", has_text="from the training").first.wait_for()
            page.click("#play")
            page.set_viewport_size(PHONE_VIEWPORT)
            page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
            assert not page.locator("img").count()
        time.sleep(0.3)
        assert session.get_state()["training"]["is_running"]  # though the page is closed
        study_directory = session.stop_training()
        server.shutdown()
    assert {"controller.safetensors", "checkpoint.safetensors"} <= {
        path.name for path in study_directory.iterdir()
    }


def test_other_hosts_and_origins_are_refused(signal_study):
    client = create_client(signal_study)
    assert client.get("/state").status_code == 200
    assert client.get("/state", headers={"Origin": ORIGIN}).status_code == 200
    for headers in (
        {"Host": "viewer.invalid:8642"},
        {"Host": "127.0.0.1:1"},
        {"Origin": "http://viewer.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert client.get("/report.html", headers=headers).status_code == 403
        assert client.post("/train", json={}, headers=headers).status_code == 403
    assert client.post("/train", data="{}", content_type="text/plain").status_code == 415


def test_only_the_study_files_are_served(signal_study, tmp_path):
    study_directory = shutil.copytree(signal_study, tmp_path / "run")
    (tmp_path / "private.txt").write_text("private")
    (study_directory / "exports" / "link.csv").symlink_to(tmp_path / "private.txt")
    client = create_client(study_directory)
    assert client.get("/exports/results.csv").text.startswith("controller,seed")
    assert 'id="replay"' in client.get("/report.html").text
    for path in ("link.csv", "../../private.txt", "..%2f..%2fprivate.txt", "..", "../config.toml"):
        assert client.get(f"/exports/{path}").status_code == 404
    request = {"scenario": str(tmp_path / "private.txt"), "seed": 1}
    assert "scenario is" in client.post("/start", json=request).json["error"]
    request = {
        "scenario": "grid",
        "controller": str(study_directory / "controller.safetensors"),
        "seed": 1,
    }
    assert "controller is" in client.post("/start", json=request).json["error"]
    for path, body in (("/demand", {"level": 1e9}), ("/advance", []), ("/train", {"minutes": "1"})):
        assert "must be a number" in client.post(path, json=body).json["error"]


def test_study_with_a_missing_scenario_opens_as_its_report(signal_study, tmp_path):
    results = json.loads((signal_study / "results.json").read_text())
    (tmp_path / "results.json").write_text(json.dumps(results | {"scenario": "gone.sumocfg"}))
    assert 'id="verdict"' in create_client(tmp_path).get("/", follow_redirects=True).text


def test_invalid_arguments_exit_with_a_message(tmp_path):
    def get_error_message(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["view", "--no-browser", *map(str, arguments)])
        return exit_info.value.code

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}: address already in use" in get_error_message("grid", "--port", port)
    assert "from 0 to 65535" in get_error_message("grid", "--port", 70_000)
    assert f"{tmp_path}: it holds no results.json" in get_error_message(tmp_path)
    assert "no such file" in get_error_message(tmp_path / "none.sumocfg")
    assert "no such file" in get_error_message("grid", "--controller", tmp_path / "none")
    (tmp_path / "results.json").write_text("{")
    assert "results.json: damaged" in get_error_message(tmp_path)
