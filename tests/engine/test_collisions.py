"""Collisions and emergency braking, against SUMO's own statistics."""

from contextlib import closing
from dataclasses import replace

import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads

from rightofway.engine.sumo.collisions import run_with_collision_metrics
from rightofway.engine.sumo.episode import SumoRun
from rightofway.scenario.config import read_config

IGNORES_FOES = 'jmIgnoreFoeProb="1" jmIgnoreFoeSpeed="99" jmIgnoreJunctionFoeProb="1"'
TAILGATES = 'tau="0.1"'


def create_config(directory, driver, options=""):
    path = build_crossroads(directory, BUSY_FLOWS | {"wn": 300}, seconds=600, config=options)
    routes = path.with_name("city.rou.xml")
    vehicle_type = f'<routes><vType id="DEFAULT_VEHTYPE" {driver}/>'
    routes.write_text(routes.read_text().replace("<routes>", vehicle_type))
    return read_config(path)


def simulate_episode(run):
    while run.sumo.simulation.getTime() < run.config.end_s:
        run.step(None)
    names = "collisions", "emergencyBraking"
    counts = [int(run.sumo.simulation.getParameter("", f"stats.safety.{name}")) for name in names]
    return run.finish_run(), *counts


def run_plain(config, overrides=None):
    with closing(SumoRun(replace(config, overrides=overrides or {}), 1)) as run:
        return simulate_episode(run)


def test_junction_collision_counts_once_and_does_not_alter_traffic(tmp_path):
    config, runs = create_config(tmp_path, IGNORES_FOES), []
    result, metrics = run_with_collision_metrics(
        config, 1, None, lambda run: runs.append(run) or simulate_episode(run)
    )
    expected, unchecked_count, _ = run_plain(config)
    checked = run_plain(config, {"collision.check-junctions": "true", "collision.action": "warn"})
    assert result[0] == expected
    assert metrics["collisions"] == checked[1] > unchecked_count == 0
    assert len(runs) == 1


@pytest.mark.parametrize(
    "options",
    [
        "",
        '<collision.action value="remove"/>',
        '<collision.action value="warn"/>',
        '<collision.check-junctions value="true"/>',
    ],
)
def test_lane_collision_uses_the_configured_action(tmp_path, options):
    config = create_config(tmp_path, TAILGATES, options)
    result, metrics = run_with_collision_metrics(config, 1, None, simulate_episode)
    expected, collision_count, braking_count = run_plain(config)
    assert result[0] == expected
    assert metrics["collisions"] >= collision_count > 0
    assert metrics["emergency_braking"] == braking_count > 0
