"""Small scenarios for tests, and the public ones if they are available."""

from pathlib import Path

import numpy as np
import pytest

from rightofway.scenario.tools import run_tool

TESTS_DIRECTORY = Path(__file__).parent
CHECKOUT_DIRECTORY = TESTS_DIRECTORY.parent
SHARED_DIRECTORY = CHECKOUT_DIRECTORY.parent / "shared"
NEMA_SCENARIO = TESTS_DIRECTORY / "format-3" / "nema" / "scenario" / "split.sumocfg"


def find_public_scenario(name):
    paths = sorted((SHARED_DIRECTORY / "data").glob(f"*/{name}/*.sumocfg"))
    if not paths:
        pytest.skip("../shared is absent")
    return paths[0]


def build_crossroads(
    directory, flows, kind="traffic_light", lanes=1, seconds=1800, netconvert=(), config=""
):
    """Four 200 m arms, with east-west the major road. `flows` is like {"wn": 600}, in veh/h."""
    directory.mkdir(parents=True, exist_ok=True)
    arm_positions = {"n": (0, 200), "s": (0, -200), "e": (200, 0), "w": (-200, 0)}
    nodes = "".join(f'<node id="{arm}" x="{x}" y="{y}"/>' for arm, (x, y) in arm_positions.items())
    edges = "".join(
        f'<edge id="{source}{target}" from="{source}" to="{target}" speed="13.89" '
        f'numLanes="{lanes if arm in "ew" else 1}" priority="{2 if arm in "ew" else 1}"/>'
        for arm in arm_positions
        for source, target in ((arm, "c"), ("c", arm))
    )
    (directory / "nodes.xml").write_text(
        f'<nodes><node id="c" x="0" y="0" type="{kind}"/>{nodes}</nodes>'
    )
    (directory / "edges.xml").write_text(f"<edges>{edges}</edges>")
    files = (
        "-n",
        directory / "nodes.xml",
        "-e",
        directory / "edges.xml",
        "-o",
        directory / "city.net.xml",
    )
    run_tool("netconvert", *files, "--no-turnarounds", *netconvert, source=directory)
    rng = np.random.default_rng(0)
    trips = sorted(
        (time_s, arms)
        for arms, rate in flows.items()
        for time_s in rng.uniform(0, seconds, rate * seconds // 3600)
    )
    vehicles = "".join(
        f'<vehicle id="{index}" depart="{time_s:.1f}">'
        f'<route edges="{arms[0]}c c{arms[1]}"/></vehicle>'
        for index, (time_s, arms) in enumerate(trips)
    )
    (directory / "city.rou.xml").write_text(f"<routes>{vehicles}</routes>")
    (directory / "city.sumocfg").write_text(
        '<configuration><net-file value="city.net.xml"/><route-files value="city.rou.xml"/>'
        f'<end value="{seconds}"/>{config}</configuration>'
    )
    return directory / "city.sumocfg"


BUSY_FLOWS = {"we": 400, "ew": 400, "ns": 250, "sn": 250, "wn": 80, "se": 60}
