"""Scenarios from counts: generated junctions, user networks, and the fit in SUMO."""

import contextlib
import csv
import dataclasses
import gzip
import re
import xml.etree.ElementTree as ET
from collections import Counter
from itertools import pairwise

import pytest
import sumolib
from scenario_fixtures import CHECKOUT_DIRECTORY, SHARED_DIRECTORY

from rightofway.cli import main
from rightofway.errors import InputError
from rightofway.scenario.builders import Counts, Osm, build_counts
from rightofway.scenario.builders.counts.fit import compute_geh
from rightofway.scenario.builders.layout import NetworkLayout
from rightofway.scenario.tools import run_tool

FOUR_ARMS = {
    "NBL": 9,
    "NBT": 20,
    "NBR": 8,
    "SBL": 7,
    "SBT": 25,
    "SBR": 45,
    "EBL": 55,
    "EBT": 160,
    "EBU": 2,
    "WBL": 3,
    "WBT": 90,
}


def write_counts(directory, junctions):
    """Write a CSV file with one 15-minute interval for each junction."""
    columns = list(dict.fromkeys(name for counts in junctions.values() for name in counts))
    rows = [
        [name, "8:00-8:15", *(counts.get(column, 0) for column in columns)]
        for name, counts in junctions.items()
    ]
    with (directory / "c.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["Intersection", "Time", *columns], *rows])
    return directory / "c.csv"


def read_geh_table(out):
    with (out / "geh.csv").open(newline="") as stream:
        return {(row["junction"], row["movement"]): row for row in csv.DictReader(stream)}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Main Street, 20 degrees off east, meets Oak Avenue and then the two halves of Elm Road."""
    layout, directory = NetworkLayout(), tmp_path_factory.mktemp("network")
    positions = {
        "w": -300,
        "a": 0,
        "m": 200,
        "b": 400,
        "c": 430,
        "e": 700,
        "an": 300j,
        "a_s": -300j,
        "bn": 400 + 300j,
        "cs": 430 - 300j,
    }
    for name, position in positions.items():
        point = position * (0.94 + 0.34j)
        layout.add_node(
            name, point.real, point.imag, "traffic_light" if name in "abc" else "priority"
        )
    streets = {
        "Main Street": "w a m b c e",
        "Oak Avenue": "an a a_s",
        "Elm Road": "bn b",
        "ELM RD": "c cs",
    }
    for street, nodes in streets.items():
        for ends in pairwise(nodes.split()):
            for start, end in (ends, ends[::-1]):
                layout.add_edge(f"{start}-{end}", start, end, 2, name_=street)
    layout.write_network(directory, "--tls.join", "--tls.join-dist=40")
    return directory / "scenario.net.xml"


def test_geh_matches_known_values():
    assert [compute_geh(0, 0), compute_geh(150, 50), compute_geh(50, 150)] == [0, 10, 10]


@pytest.mark.parametrize("left_hand", [False, True])
def test_built_junction_carries_its_counts_with_no_conflict(tmp_path, left_hand):
    out = tmp_path / "out"
    build_counts(write_counts(tmp_path, {"J": FOUR_ARMS}), out, Counts(left_hand=left_hand))
    rows = {movement: row for (_, movement), row in read_geh_table(out).items()}
    assert {movement: float(row["routed_veh_h"]) / 4 for movement, row in rows.items()} == FOUR_ARMS
    assert all(0 <= float(row["geh"]) < 5 for row in rows.values())
    assert 500 < float(rows["EBT"]["simulated_veh_h"]) < 640  # the last vehicles have not arrived
    net = sumolib.net.readNet(str(out / "scenario.net.xml"), withPrograms=True)
    node = net.getNode("C")
    for movement, row in rows.items():
        start = net.getEdge(row["from_edge"])
        x_m, y_m = (
            a - b for a, b in zip(node.getCoord(), start.getFromNode().getCoord(), strict=True)
        )
        assert {"N": y_m, "S": -y_m, "E": x_m, "W": -x_m}[movement[0]] > 0
        turns = {
            link.getDirection().lower()
            for link in start.getConnections(net.getEdge(row["to_edge"]))
        }
        assert turns == {{"L": "l", "T": "s", "R": "r", "U": "t"}[movement[2]]}
    states = [phase.state for phase in net.getTLS("C").getPrograms()["0"].getPhases()]
    links = {link.getTLLinkIndex(): node.getLinkIndex(link) for link in node.getConnections()}
    assert all(any(state[index] in "Gg" for state in states) for index in links)
    for state in states:
        green = [links[index] for index in links if state[index] == "G"]
        assert not any(node.areFoes(a, b) for a in green for b in green)


def test_lanes_arms_and_stages_follow_the_counts(tmp_path):
    source = write_counts(
        tmp_path, {"T": {"EBT": 200, "EBR": 10, "WBT": 100, "WBL": 60, "NBL": 20, "NBR": 2}}
    )
    result = build_counts(source, tmp_path / "out")
    assert "Lanes, from the kerb: NB R L; EB RT T; WB T L." in result.report
    (plan,) = (line for line in result.report if line.startswith("Plan"))
    assert re.search(r": NBL NBR \d+ s; WBL \d+ s; EBT EBR WBT \d+ s", plan)
    assert 'id="N_' not in (tmp_path / "out/scenario.net.xml").read_text()


def test_class_counts_are_preserved_and_builds_are_deterministic(tmp_path):
    source = write_counts(
        tmp_path, {"J": {"n_appr_cars_t": 9, "n_appr_truck_t": 3, "e_appr_bus_l": 2}}
    )
    routes = [
        build_counts(source, tmp_path / name, Counts(seed=seed))
        .config.with_suffix(".rou.xml")
        .read_text()
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    ]
    assert routes[0] == routes[1] != routes[2]
    type_counts = Counter(
        vehicle.get("type") for vehicle in ET.fromstring(routes[0]).iter("vehicle")
    )
    assert type_counts == {"passenger": 9, "truck": 3, "bus": 2}


def test_network_is_matched_by_street_names_and_trips_link_its_junctions(tmp_path, network):
    junctions = {
        "Oak Ave. & Main St": {"EBT": 40, "SBL": 10, "NBT": 12, "WBT": 30, "WBR": 5},
        "MAIN ST / ELM RD": {"EBT": 45, "EBR": 15, "SBT": 8, "WBT": 25, "NBL": 6},
    }
    build_counts(write_counts(tmp_path, junctions), tmp_path / "out", Counts(network=network))
    rows = read_geh_table(tmp_path / "out")
    routed = {key: float(row["routed_veh_h"]) / 4 for key, row in rows.items()}
    assert routed == {
        (name, movement): count
        for name, counts in junctions.items()
        for movement, count in counts.items()
    }
    assert all(float(row["geh"]) < 5 for row in rows.values())
    staggered = rows["MAIN ST / ELM RD", "SBT"]
    assert (staggered["from_edge"], staggered["to_edge"]) == ("bn-b", "c-cs")
    # Of the 196 movements, 50 eastbound and 31 westbound pairs can be one vehicle's.
    vehicles = (tmp_path / "out/scenario.rou.xml").read_text().count("<vehicle")
    assert vehicles == pytest.approx(196 - 81, abs=3)
    assert (tmp_path / "out/scenario.net.xml").read_bytes() == network.read_bytes()


def write_programs(path, network, extra_xml=""):
    """Write the one-phase programs "night", "morning" and "day" for the signal "a"."""
    link_count = len(ET.parse(network).find("tlLogic[@id='a']/phase").get("state"))
    programs = "".join(
        f'<tlLogic id="a" type="static" programID="{name}">'
        f'<phase duration="60" state="{aspect * link_count}"/></tlLogic>'
        for name, aspect in (("night", "o"), ("morning", "g"), ("day", "r"))
    )
    path.write_text(f"<additional>{programs}{extra_xml}</additional>")
    return path


def test_programs_of_additional_files_override_the_network(tmp_path, network):
    source = write_counts(tmp_path, {"0001) Oak Ave & Main St": {"EBT": 9}})
    options = Counts(
        network=network, additional_files=(write_programs(tmp_path / "p.xml", network),)
    )
    result = build_counts(source, tmp_path / "out", options)
    assert "Signal programs from p.xml: 'a'." in result.report
    (row,) = read_geh_table(tmp_path / "out").values()
    assert (row["routed_veh_h"], row["simulated_veh_h"]) == ("36.00", "0.00")  # "day" is all red
    (tmp_path / "p.xml").write_text((tmp_path / "p.xml").read_text().replace('"a"', '"z"'))
    with pytest.raises(InputError, match=r"p\.xml: .*'z'"):
        build_counts(source, tmp_path / "other", options)


@pytest.mark.parametrize("attributes", ['refTime="3600"', 'refTime="90000" period="86400"'])
def test_time_of_day_programs_of_a_sumocfg_follow_the_window(tmp_path, network, attributes):
    write_programs(
        tmp_path / "p.xml",
        network,
        f'<WAUT id="w" startProg="night" {attributes}><wautSwitch time="5:00:00" to="morning"/>'
        '<wautSwitch time="25800" to="day"/></WAUT><wautJunction wautID="w" junctionID="a"/>'
        '<inductionLoop id="loop" lane="w-a_0" pos="5" file="loop.xml"/>',
    )
    (tmp_path / "all.xml").write_text('<additional><include href="p.xml"/></additional>')
    (tmp_path / "city.sumocfg").write_text(
        f'<configuration><net-file value="{network}"/><additional-files value="all.xml"/>'
        "</configuration>"
    )
    source = write_counts(tmp_path, {"a": {"EBT": 9}})
    config = build_counts(
        source, tmp_path / "out", Counts(network=tmp_path / "city.sumocfg")
    ).config
    (tmp_path / "log.xml").write_text(
        '<additional><timedEvent type="SaveTLSStates" source="a" dest="states.xml"/></additional>'
    )
    files = f"{config.with_suffix('.add.xml')},{tmp_path / 'log.xml'}"
    run_tool("sumo", "-c", config, "--additional-files", files, source=config)
    programs = [state.get("programID") for state in ET.parse(tmp_path / "states.xml").getroot()]
    assert programs == ["morning"] * 600 + ["day"] * 300  # the window starts at 08:00
    assert not list(tmp_path.rglob("loop.xml"))


def test_missing_turn_is_rejected_or_skipped_and_reported(tmp_path, network):
    source, out = write_counts(tmp_path, {"Site 1": {"EBT": 9, "EBU": 2}}), tmp_path / "out"
    gzip_path = tmp_path / "a,b.net.xml.gz"
    gzip_path.write_bytes(gzip.compress(network.read_bytes()))
    options = Counts(network=gzip_path, match=("site 1=a",))
    with pytest.raises(InputError, match=r"c\.csv, row 2: it counts EBU .* no such turn"):
        build_counts(source, out, options)
    assert not out.exists()
    result = build_counts(source, out, dataclasses.replace(options, skip_missing_turns=True))
    assert any(line.startswith("Not used: EBU") for line in result.report)


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ((), "'Site 1', 'Site 2'.*--match"),
        (("Site 1=z",), "no junction or signal 'z'"),
        (("Site 1=a", "Site 2=a"), "both match 'a'"),
        (("a",), "NAME=ID"),
    ],
)
def test_unmatched_junctions_are_reported(tmp_path, network, match, message):
    source = write_counts(tmp_path, {"Site 1": {"EBT": 9}, "Site 2": {"EBT": 9}})
    with pytest.raises(InputError, match=message):
        build_counts(source, tmp_path / "out", Counts(network=network, match=match))


def test_fifth_arm_and_invalid_network_file_are_rejected(tmp_path):
    source = write_counts(tmp_path, {"J": {"EBT": 9, "NEL": 4}})
    with pytest.raises(InputError, match=r"row 2: it counts NEL"):
        build_counts(source, tmp_path / "out")
    with pytest.raises(InputError, match=r"c\.csv: "):
        build_counts(source, tmp_path / "out", Counts(network=source))


def test_command_escapes_names_and_preserves_existing_files(tmp_path, capsys):
    source = write_counts(tmp_path, {"=1+1\x1b[2J": {"EBT": 9, "NBT": 3}})
    command = ["build", "counts", str(source), "--out"]
    with contextlib.suppress(SystemExit):
        main([*command, str(tmp_path / "out")])
    output = capsys.readouterr().out
    assert "GEH is under 5 for 2 of 2" in output
    assert "\x1b" not in output
    assert {junction for junction, _ in read_geh_table(tmp_path / "out")} == {"'=1+1 [2J"}
    with pytest.raises(SystemExit, match="already contains"):
        main([*command, str(tmp_path / "out")])
    with pytest.raises(SystemExit, match=r"is the directory of c\.csv"):
        main([*command, str(tmp_path), "--overwrite"])


def test_every_option_is_in_the_docs():
    page = (CHECKOUT_DIRECTORY / "docs/own-network.md").read_text()
    names = [
        field.name for options_type in (Counts, Osm) for field in dataclasses.fields(options_type)
    ]
    assert [name for name in names if f"`--{name.replace('_', '-')}" not in page] == []


@pytest.mark.skipif(not SHARED_DIRECTORY.exists(), reason="../shared is absent")
def test_real_day_of_counts_is_reproduced(tmp_path):
    result = build_counts(SHARED_DIRECTORY / "data/counts/GridSmart_demand.csv", tmp_path)
    assert "peak hour, 17:00 to 18:00" in "".join(result.report)
    assert all(float(row["geh"]) < 2 for row in read_geh_table(tmp_path).values())
