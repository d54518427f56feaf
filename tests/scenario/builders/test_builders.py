"""The built-in scenarios: their files, their options, and how they run in SUMO."""

import dataclasses
import math
import os
import subprocess
import sys
import xml.etree.ElementTree as ET
from collections import Counter
from itertools import permutations
from pathlib import Path
from typing import Any

import pytest
import sumolib
from scenario_fixtures import CHECKOUT_DIRECTORY

from rightofway.errors import InputError
from rightofway.scenario.builders import (
    BUILT_INS,
    Corridor,
    Grid,
    Junction,
    build,
    get_built_in_path,
)
from rightofway.scenario.tools import run_tool

REFERENCE_GRID = CHECKOUT_DIRECTORY.parent / "shared/data/yardsticks/grid"
FIELDS = [
    (options_type, field.name)
    for options_type in BUILT_INS.values()
    for field in dataclasses.fields(options_type)
]


def read_files(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_network_xml(config: Path) -> ET.Element:
    return ET.parse(config.with_name("scenario.net.xml")).getroot()


def read_routes_xml(config: Path) -> ET.Element:
    return ET.parse(config.with_name("scenario.rou.xml")).getroot()


def run_simulation(config: Path, directory: Path, *extra_arguments: str) -> ET.Element:
    """Return the completed trips under the scenario's plan, asserting that SUMO logs no error."""
    trips, log = directory / "trips.xml", directory / "log.txt"
    outputs = ("--tripinfo-output", trips, "--error-log", log)
    run_tool(
        "sumo", "-c", config, "--time-to-teleport=-1", *outputs, *extra_arguments, source=config
    )
    assert [line for line in log.read_text().splitlines() if "braking" not in line] == []
    return ET.parse(trips).getroot()


@pytest.mark.parametrize("name", BUILT_INS)
def test_builds_are_repeatable_and_portable(name: str, tmp_path: Path) -> None:
    first, second = (
        build(BUILT_INS[name](), tmp_path / subdirectory) for subdirectory in ("a", "b/c d")
    )
    assert first == tmp_path / "a/scenario.sumocfg"
    assert read_files(first.parent) == read_files(second.parent)
    assert not any(b'value="/' in content for content in read_files(first.parent).values())


def test_existing_files_are_replaced_only_on_request(tmp_path: Path) -> None:
    (tmp_path / "scenario.rou.xml").write_text("mine")
    with pytest.raises(InputError, match=r"scenario\.rou\.xml.*--overwrite"):
        build(Grid(), tmp_path)
    assert read_files(tmp_path) == {"scenario.rou.xml": b"mine"}
    assert read_routes_xml(build(Grid(), tmp_path, overwrite=True)).findall("flow")


def test_output_path_that_is_a_file_is_rejected(tmp_path: Path) -> None:
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="out: cannot write"):
        build(Grid(), tmp_path / "out")


@pytest.mark.parametrize(("options_type", "field"), FIELDS)
def test_every_option_rejects_invalid_values(options_type: type, field: str) -> None:
    for value in (math.nan, math.inf, -1, 10**10, "many", None, True):
        if value is getattr(options_type, field):
            continue
        with pytest.raises(InputError, match=f"{field} is {value!r}: it must be"):
            options_type(**{field: value})


def test_validation_error_states_the_range() -> None:
    with pytest.raises(InputError, match=r"rows is 2\.5: it must be an integer from 1 to 32"):
        Grid(rows=2.5)  # type: ignore[arg-type]


def test_every_option_is_in_the_docs() -> None:
    page = (CHECKOUT_DIRECTORY / "docs/scenarios.md").read_text()
    assert [field for _, field in FIELDS if f"`--{field.replace('_', '-')}`" not in page] == []


def test_concurrent_processes_share_one_cached_build(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RIGHTOFWAY_CACHE", str(tmp_path))
    code = "from rightofway.scenario import builders; print(builders.get_built_in_path('grid'))"
    processes = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in "ab"
    ]
    (config,) = {Path(os.fsdecode(process.communicate()[0].strip())) for process in processes}
    modified_ns = config.stat().st_mtime_ns
    assert get_built_in_path("grid") == config
    assert config.is_relative_to(tmp_path)
    assert config.stat().st_mtime_ns == modified_ns
    assert len(read_files(config.parent)) == 3


def test_unknown_name_lists_the_built_ins() -> None:
    with pytest.raises(InputError, match=r"'gird'.*junction, corridor, grid"):
        get_built_in_path("gird")


def test_importing_builders_imports_neither_numpy_nor_sumolib() -> None:
    code = "import sys, rightofway.scenario.builders; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "sumolib"} & set(loaded)


@pytest.mark.parametrize(
    "options",
    [
        Junction(vehicles=40, seconds=60, arm_m=100, turn_share=1),
        Junction(vehicles=40, seconds=60, arm_m=100, turn_share=1, two_wheeler_share=1),
        Corridor(signals=1, bus_passengers=85, emergency_headway_s=150, seconds=100),
        Grid(rows=1, columns=1, lanes=4, block_m=60, turn_share=1, seconds=100),
        Grid(rows=1, columns=26, turn_share=0.5, seconds=30),
        Grid(rows=2, columns=27, turn_share=0.5, arrivals="random", seconds=30),
        Grid(turn_share=1e-300, arrivals="random", seconds=30),
        Corridor(signals=1, pedestrians_h=0, bus_headway_s=0, turn_share=0, seconds=100),
        Corridor(signals=2, spacing_m=150, side_street_veh_h=0, turn_share=0.5, seconds=100),
    ],
)
def test_options_at_their_limits_run_and_clear(options: Any, tmp_path: Path) -> None:
    report = tmp_path / "statistics.xml"
    run_simulation(build(options, tmp_path), tmp_path, "--end=1500", f"--statistic-output={report}")
    (vehicles,) = ET.parse(report).iter("vehicles")
    assert int(vehicles.attrib["inserted"]) > 0
    assert vehicles.attrib["running"] == vehicles.attrib["waiting"] == "0"


def test_junction_has_its_lane_use_and_four_stages(tmp_path: Path) -> None:
    net = read_network_xml(build(Junction(), tmp_path))
    links = [link.attrib for link in net.findall("connection[@tl]")]
    lane_use = Counter((link["fromLane"], link["dir"]) for link in links)
    assert lane_use == dict.fromkeys(
        [("0", "r"), ("0", "s"), ("1", "s"), ("2", "s"), ("3", "l")], 4
    )
    assert {lane.get("length") for lane in net.findall("edge[@from]/lane")} == {"750.00"}
    phases = [phase.attrib for phase in net.iter("phase")]
    served = [
        {link["from"][0] + link["dir"] for link in links if state[int(link["linkIndex"])] == "G"}
        for state in (phase["state"] for phase in phases[::2])
    ]
    assert served == [
        {"Ns", "Nr", "Ss", "Sr"},
        {"Nl", "Sl"},
        {"Es", "Er", "Ws", "Wr"},
        {"El", "Wl"},
    ]
    assert all(phase["duration"] == "4" and "y" in phase["state"] for phase in phases[1::2])


def test_junction_demand_peaks_early_and_mostly_goes_straight(tmp_path: Path) -> None:
    cars = [car.attrib for car in read_routes_xml(build(Junction(), tmp_path)).iter("vehicle")]
    departures_s = [float(car["depart"]) for car in cars]
    assert len(cars) == 1000
    assert departures_s == sorted(departures_s)
    assert departures_s[-1] < 5400
    assert departures_s[500] == pytest.approx(1800 * math.log(2) ** 0.5, rel=0.08)
    assert sum(car["route"][1] == "T" for car in cars) == pytest.approx(750, abs=40)


def test_junction_demand_follows_its_seed_and_one_sided_share(tmp_path: Path) -> None:
    def sample_origins(seed: int) -> list[str]:
        config = build(Junction(one_sided_share=0.6, seed=seed), tmp_path / str(seed))
        return [car.attrib["route"][0] for car in read_routes_xml(config).iter("vehicle")]

    first, second = sample_origins(1), sample_origins(2)
    assert first != second
    assert first.count("W") == pytest.approx(700, abs=50)


def test_two_wheelers_replace_cars_on_sublanes(tmp_path: Path) -> None:
    configs = [
        build(Junction(two_wheeler_share=share), tmp_path / str(share)) for share in (0, 0.6)
    ]
    cars, mixed = (
        [element.attrib for element in read_routes_xml(config).iter("vehicle")]
        for config in configs
    )
    assert [(vehicle["id"], vehicle["depart"]) for vehicle in cars] == [
        (vehicle["id"], vehicle["depart"]) for vehicle in mixed
    ]
    type_counts = Counter(vehicle["type"] for vehicle in mixed)
    assert type_counts == pytest.approx({"car": 400, "motorcycle": 300, "moped": 300}, abs=45)
    assert ["lateral-resolution" in config.read_text() for config in configs] == [False, True]


def test_two_wheelers_queue_side_by_side_and_filter_past_cars(tmp_path: Path) -> None:
    options = Junction(vehicles=250, seconds=200, arm_m=200, two_wheeler_share=0.6)
    trace = tmp_path / "trace.xml"
    run_tool("sumo", "-c", build(options, tmp_path), "--fcd-output", trace, source="sumo")
    side_by_side, behind, filtered = set(), set(), set()
    for step in ET.parse(trace).getroot():
        waiting = [vehicle.attrib for vehicle in step if "_in" in vehicle.attrib["lane"]]
        for two_wheeler, other in permutations(waiting, 2):
            if (
                two_wheeler["type"] != "car"
                and two_wheeler["lane"] == other["lane"]
                and other["speed"] == "0.00"
            ):
                pair, lead_m = (
                    (two_wheeler["id"], other["id"]),
                    float(two_wheeler["pos"]) - float(other["pos"]),
                )
                if two_wheeler["speed"] == "0.00" and abs(lead_m) < 1:
                    side_by_side.add(pair)
                if other["type"] == "car" and (lead_m < 0 or pair in behind):
                    (behind if lead_m < 0 else filtered).add(pair)
    assert len(side_by_side) > 20
    assert len(filtered) > 5


@pytest.mark.skipif(not REFERENCE_GRID.exists(), reason="../shared is absent")
def test_default_grid_matches_the_reference(tmp_path: Path) -> None:
    config = build(Grid(), tmp_path)
    assert (tmp_path / "scenario.net.xml").read_text() == (
        REFERENCE_GRID / "grid.net.xml"
    ).read_text()
    actual, expected = (
        [trip.attrib for trip in run_simulation(path, tmp_path, "--end=900").iter("tripinfo")]
        for path in (config, REFERENCE_GRID / "grid.sumocfg")
    )
    assert actual == expected


@pytest.mark.parametrize("arrivals", ["steady", "random"])
def test_grid_delivers_its_demand_and_turn_share(arrivals: Any, tmp_path: Path) -> None:
    options = Grid(columns=3, entry_veh_h=200, turn_share=0.3, arrivals=arrivals, seconds=1800)
    trips = run_simulation(build(options, tmp_path), tmp_path, "--end=2100").findall("tripinfo")
    across = [
        [any(side in trip.attrib[lane] for side in ("left", "right")) for trip in trips]
        for lane in ("departLane", "arrivalLane")
    ]
    turned = sum(entered != left for entered, left in zip(*across, strict=True))
    assert len(trips) == pytest.approx(1000, rel=0.1)
    assert turned / len(trips) == pytest.approx(0.3, abs=0.05)


def test_grid_files_grow_with_the_number_of_signals(tmp_path: Path) -> None:
    small, large = (
        read_files(
            build(Grid(rows=side, columns=side, turn_share=0.3), tmp_path / str(side)).parent
        )
        for side in (8, 32)
    )
    assert all(len(large[name]) < 18 * len(small[name]) for name in small)


def test_corridor_has_cars_buses_and_pedestrians(tmp_path: Path) -> None:
    trips = run_simulation(build(Corridor(seconds=600), tmp_path), tmp_path)
    buses = trips.findall("tripinfo[@vType='bus']")
    assert [float(bus.attrib["stopTime"]) >= 5 * 20 for bus in buses] == [True, True]
    walks = trips.findall("personinfo/walk")
    assert len(walks) > 80
    assert all(float(walk.attrib["routeLength"]) < 100 for walk in walks)  # one crossing each
    assert len(trips.findall("tripinfo")) > 500


def test_corridor_buses_carry_their_passengers(tmp_path: Path) -> None:
    buses = read_routes_xml(build(Corridor(), tmp_path)).findall("flow[@type='bus']")
    assert [bus.get("personNumber") for bus in buses] == ["30", "30"]


def test_emergency_vehicles_alternate_and_stop_at_signals(tmp_path: Path) -> None:
    options = Corridor(signals=2, arterial_veh_h=50, emergency_headway_s=60, seconds=240)
    trips = run_simulation(build(options, tmp_path), tmp_path, "--end=600")
    runs = [trip.attrib for trip in trips.findall("tripinfo[@vType='emergency']")]
    runs.sort(key=lambda run: float(run["depart"]))
    assert [float(run["depart"]) for run in runs] == pytest.approx([30, 90, 150, 210], abs=3)
    ends = [(run["departLane"][:3], run["arrivalLane"][:3]) for run in runs]
    assert ends == [("J1W", "J2E"), ("J2E", "J1W")] * 2
    assert any(float(run["waitingTime"]) > 10 for run in runs)
    assert not any("bluelight" in run["devices"] for run in runs)


def test_corridor_carries_the_same_traffic_on_every_block(tmp_path: Path) -> None:
    options = Corridor(signals=4, arterial_veh_h=900, turn_share=0.2)
    veh_h: Counter[str] = Counter()
    for flow in read_routes_xml(build(options, tmp_path)).findall("flow[@departLane]"):
        rate = 3600 * float(flow.attrib["period"].strip("exp()"))
        veh_h.update(dict.fromkeys(flow[0].attrib["edges"].split(), rate))
    blocks = [veh_h[f"J{signal}{arm}_in"] for signal in range(1, 5) for arm in "EW"]
    assert blocks == pytest.approx([900] * 8)
    assert veh_h["J2N_out"] == pytest.approx(options.side_street_veh_h + 900 * 0.2)


def test_corridor_plan_clears_pedestrians_and_cars_before_conflicting_greens(
    tmp_path: Path,
) -> None:
    build(Corridor(signals=1), tmp_path)
    net = sumolib.net.readNet(
        tmp_path / "scenario.net.xml",
        withInternal=True,
        withPedestrianConnections=True,
        withPrograms=True,
    )
    node, phases = net.getNode("J1"), net.getTLS("J1").getPrograms()["0"].getPhases()
    states = [phase.state for phase in phases for _ in range(int(phase.duration))]
    links = {link.getTLLinkIndex(): link for link in node.getConnections() if link.getTLSID()}
    aspects = {index: "".join(state[index] for state in states) for index in links}
    crossings = {
        link_index for link_index, link in links.items() if link.getTo().getFunction() == "crossing"
    }
    assert len(crossings) == 4
    for index, link in links.items():
        if index in crossings:
            assert "G" * 7 in aspects[index]
            clear_s = math.ceil(link.getTo().getLength() / 1.07)
        else:
            assert "yyyyrr" in aspects[index]
            clear_s = 6
        green = [second for second, aspect in enumerate(aspects[index]) if aspect == "G"]
        occupied = {
            (second + delay_s) % len(states) for second in green for delay_s in range(clear_s + 1)
        }
        for other, foe in links.items():
            if other != index and node.areFoes(node.getLinkIndex(link), node.getLinkIndex(foe)):
                assert not any(aspects[other][second] == "G" for second in occupied)
