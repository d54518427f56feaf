"""Scenarios from OpenStreetMap extracts."""

import contextlib
import gzip
import re
import xml.etree.ElementTree as ET

import pytest
from scenario_fixtures import SHARED_DIRECTORY

from rightofway.cli import main
from rightofway.errors import InputError
from rightofway.scenario.builders import Osm, build_osm
from rightofway.scenario.builders.osm import streets
from rightofway.scenario.builders.osm.driving_side import Position, choose_left_hand
from rightofway.scenario.tools import run_tool

SIGNAL = '<tag k="highway" v="traffic_signals"/>'
SHORT_RUN = {"vehicles_h": 600, "seconds": 120}


def create_extract(signal_at=1, highway="secondary", center=(50, 8)):
    """Return OSM XML with two streets of about 400 m that cross at node 1, and a footway."""
    positions = {1: (0, 0), 2: (2, 0), 3: (-2, 0), 4: (0, 3), 5: (0, -3)}
    nodes = "".join(
        f'<node id="{node_id}" lat="{center[0] + north / 1000}" lon="{center[1] + east / 1000}">'
        f"{SIGNAL * (node_id == signal_at)}</node>"
        for node_id, (north, east) in positions.items()
    )
    ways = {10: (highway, "213"), 11: (highway, "415"), 12: ("footway", "24")}
    for way, (kind, refs) in ways.items():
        points = "".join(f'<nd ref="{ref}"/>' for ref in refs)
        tags = f'<tag k="highway" v="{kind}"/><tag k="name" v="&lt;b&gt; &amp; {way}"/>'
        nodes += f'<way id="{way}">{points}{tags}</way>'
    return f'<osm version="0.6">{nodes}</osm>'


def write_extract(directory, text, name="map.osm"):
    (directory / name).write_bytes(
        gzip.compress(text.encode()) if name.endswith("gz") else text.encode()
    )
    return directory / name


def collect_statistics(config, *extra_arguments):
    output = config.parent.parent / "statistics.xml"
    settings = [
        "--time-to-teleport=-1",
        "--duration-log.statistics",
        f"--statistic-output={output}",
    ]
    run_tool("sumo", "-c", config, *settings, *extra_arguments, source=config)
    return {element.tag: element.attrib for element in ET.parse(output).getroot()}


def test_default_demand_loads_the_signal_and_clears(tmp_path, capsys):
    source = write_extract(tmp_path, create_extract())
    with contextlib.suppress(SystemExit):
        main(["build", "osm", str(source), "--out", str(tmp_path / "out")])
    report, progress = capsys.readouterr()
    vehicles_h = int(re.search(r"at --vehicles-h (\d+)", report)[1])
    assert progress.startswith("Converting the map")
    assert re.search(rf"Trial \d of at most 6, at {vehicles_h:,} veh/h", progress)
    statistics_by_tag = collect_statistics(
        tmp_path / "out/scenario.sumocfg", "--end=3900", "--seed=7"
    )
    assert int(statistics_by_tag["vehicles"]["inserted"]) > 600
    assert (
        statistics_by_tag["vehicles"]["running"] == statistics_by_tag["vehicles"]["waiting"] == "0"
    )
    assert 20 < float(statistics_by_tag["vehicleTripStatistics"]["timeLoss"]) < 80
    assert "'footway'" in report
    assert "Guessed" not in report


def test_gzipped_map_gives_identical_attributed_files(tmp_path):
    sources = (
        write_extract(tmp_path, create_extract()),
        write_extract(tmp_path, create_extract(), "a, b.osm.gz"),
    )
    directories = [
        build_osm(source, tmp_path / source.suffix, Osm(**SHORT_RUN)).config.parent
        for source in sources
    ]
    first, second = ({path.name: path.read_text() for path in out.iterdir()} for out in directories)
    assert first == second
    assert all(
        "OpenStreetMap contributors" in first[f"scenario.{end}"] for end in ("net.xml", "sumocfg")
    )
    assert "<b>" not in first["scenario.net.xml"]


def test_pedestrians_bicycles_and_left_hand_traffic(tmp_path):
    options = Osm(**SHORT_RUN, bicycles_h=150, pedestrians_h=300, left_hand=True)
    config = build_osm(write_extract(tmp_path, create_extract()), tmp_path / "out", options).config
    net = ET.parse(config.with_suffix(".net.xml")).getroot()
    assert net.get("lefthand") == "true"
    assert len(net.findall("edge[@function='crossing']")) == 4
    statistics_by_tag = collect_statistics(config, "--end=900")
    assert int(statistics_by_tag["vehicles"]["inserted"]) == pytest.approx(25, abs=2)
    assert int(statistics_by_tag["pedestrianStatistics"]["number"]) == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("latitude_deg", "longitude_deg", "expected_text"),
    [
        (35.68, 139.76, "left, since the map is in Japan"),
        (-33.87, 151.21, "left, since the map is in Australia"),
        (22.30, 114.17, "left, since the map is in Hong Kong"),
        (22.55, 114.11, "right, since the map is in China"),
        (13.75, 100.50, "left, since the map is in Thailand"),
        (17.40, 104.77, "left, since the map is in Thailand"),
        (21.03, 105.85, "right, since the map is in Vietnam"),
        (36.14, -5.35, "right, since the map is in Gibraltar"),
        (35.04, -85.15, "right, since the map is in United States"),
        (0, 0, "right, since the map's country is unknown"),
    ],
)
def test_driving_side_follows_the_country(latitude_deg, longitude_deg, expected_text):
    report = []
    is_left_hand = choose_left_hand(Osm(), Position(latitude_deg, longitude_deg), report)
    assert is_left_hand == expected_text.startswith("left")
    assert expected_text in report[0]


@pytest.mark.parametrize(("right_hand", "expected_attribute"), [(False, "true"), (True, None)])
def test_british_map_is_left_hand_unless_overridden(tmp_path, right_hand, expected_attribute):
    source = write_extract(tmp_path, create_extract(signal_at=None, center=(51.5, -0.12)))
    options = Osm(**SHORT_RUN, guess_signals=True, right_hand=right_hand)
    config = build_osm(source, tmp_path / "out", options).config
    assert ET.parse(config.with_suffix(".net.xml")).getroot().get("lefthand") == expected_attribute
    with pytest.raises(InputError, match="exclude each other"):
        Osm(left_hand=True, right_hand=True)


@pytest.mark.parametrize(("signal_at", "guess"), [(None, True), (2, False)])
def test_guessed_signals_are_reported(tmp_path, signal_at, guess):
    options = Osm(**SHORT_RUN, guess_signals=guess)
    result = build_osm(
        write_extract(tmp_path, create_extract(signal_at)), tmp_path / "out", options
    )
    assert "Guessed signals, not on the map, at the main crossroads: '1'." in result.report


def test_demand_that_jams_is_reported(tmp_path):
    options = Osm(vehicles_h=20_000, seconds=100)
    assert "JAMS" in "".join(
        build_osm(write_extract(tmp_path, create_extract()), tmp_path / "out", options).report
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (create_extract(signal_at=None), "no traffic signals; --guess-signals"),
        (create_extract(highway="path"), "no roads"),
        (create_extract()[:-30], "not an OpenStreetMap XML file"),
        ("<net/>", "not an OpenStreetMap XML file"),
        ("", "not an OpenStreetMap XML file"),
    ],
)
def test_invalid_extract_is_rejected_without_output(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"map\.osm: .*{message}"):
        build_osm(write_extract(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_size_limits_apply_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(streets, "MAX_MB", 1)
    with pytest.raises(InputError, match="limit of 1 MB"):
        build_osm(write_extract(tmp_path, " " * 2_000_000, "map.osm.gz"), tmp_path / "out")
    monkeypatch.setattr(streets, "MAX_ROADS", 1)
    with pytest.raises(InputError, match="limit of 1 roads"):
        build_osm(write_extract(tmp_path, create_extract()), tmp_path / "out")


@pytest.mark.skipif(not SHARED_DIRECTORY.exists(), reason="../shared is absent")
def test_real_extract_runs(tmp_path):
    result = build_osm(SHARED_DIRECTORY / "data/osm/berlin.osm", tmp_path / "out", Osm(**SHORT_RUN))
    assert len(ET.parse(result.config.with_suffix(".net.xml")).findall("tlLogic")) == 5
    assert collect_statistics(result.config, "--end=600")["vehicles"]["running"] == "0"
