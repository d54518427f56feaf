import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

from rightofway import InputError, evaluate, load_scenario
from rightofway.scenario import network
from rightofway.scenario.network import read_network


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_flows_trips_and_type_distributions_are_expanded(tmp_path):
    path = build_crossroads(tmp_path, {}, seconds=100)
    (tmp_path / "city.rou.xml").write_text(
        '<routes><vTypeDistribution id="mix"><vType id="a" length="4"/>'
        '<vType id="b" vClass="bus"/></vTypeDistribution>'
        '<flow id="f" type="mix" begin="0" end="200" period="5" from="wc" to="ce" departSpeed="3"/>'
        '<trip id="t" depart="42" from="nc" to="cs"/></routes>'
    )
    scenario = load_scenario(path)
    demand, edges = scenario.demand, scenario.network.edge_ids
    assert demand.trips["depart_s"].tolist() == sorted([*range(0, 100, 5), 42])
    assert sorted(demand.types["length_m"]) == [4, 5, 12]
    assert (demand.trips["depart_speed_m_s"] == 3).sum() == 20
    assert [edges[edge] for edge in demand.get_route(demand.trips["route"][9])] == ["nc", "cs"]
    assert len(load_scenario(path, scale=2).demand.trips) == 42
    assert len(load_scenario(path, seconds=20).demand.trips) == 4


def test_gzip_short_option_names_and_clock_times_load_identically(tmp_path):
    plain = load_scenario(build_crossroads(tmp_path / "plain", BUSY_FLOWS, seconds=120))
    path = build_crossroads(tmp_path / "städte & straßen", BUSY_FLOWS, seconds=120)
    net = path.with_name("city.net.xml")
    net.with_suffix(".xml.gz").write_bytes(gzip.compress(net.read_bytes()))
    net.unlink()
    path.write_text(
        '<configuration><n v="city.net.xml.gz"/><routes value="city.rou.xml"/>'
        '<e value="0:02:00"/></configuration>'
    )
    compressed = load_scenario(path)
    assert compressed.demand.trips.tolist() == plain.demand.trips.tolist()
    assert compressed.network.links.tolist() == plain.network.links.tolist()
    assert (
        evaluate(compressed, "max-pressure", seeds=[1])["controllers"]
        == evaluate(plain, "max-pressure", seeds=[1])["controllers"]
    )


def test_additional_file_overrides_the_active_program(tmp_path):
    path = build_crossroads(
        tmp_path, BUSY_FLOWS, seconds=60, config='<additional-files value="plan.add.xml"/>'
    )
    phases = '<phase duration="17" state="GGgrrrGGgrrr"/><phase duration="4" state="yyyrrryyyrrr"/>'
    (tmp_path / "plan.add.xml").write_text(
        f'<additional><tlLogic id="c" programID="new" type="static">{phases}</tlLogic></additional>'
    )
    assert load_scenario(path).programs[0].cycle_s == 21
    replace_text(tmp_path / "plan.add.xml", '"17"', '"19"')
    assert load_scenario(path).programs[0].cycle_s == 23  # not the cached one


def test_duration_defaults_to_one_hour():
    scenario = load_scenario(find_public_scenario("acosta"))
    assert (scenario.config.end_s, len(scenario.programs)) == (3600, 7)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("city.sumocfg", "</configuration>", "", r"city\.sumocfg: not well-formed"),
        ("city.sumocfg", "city.rou", "gone.rou", r"gone\.rou\.xml: no such file"),
        ("city.sumocfg", "<end", '<colour value="1"/><end', r"city\.sumocfg: .*'colour'"),
        (
            "city.sumocfg",
            '<end value="60"/>',
            '<begin value="90"/><end value="99"/>',
            "no vehicle departs between 90",
        ),
        ("city.sumocfg", '<net-file value="city.net.xml"/>', "", "has no net-file option"),
        ("city.sumocfg", "rou.xml", "rou.xml,", r"city\.sumocfg: route-files has a comma with no"),
        ("city.sumocfg", '"60"', '"01:00"', r"city\.sumocfg: end is '01:00', which is not a time"),
        ("city.net.xml", "</net>", "", r"city\.net\.xml: not well-formed"),
        ("city.net.xml", ' length="', ' long="', r"city\.net\.xml: not a valid SUMO network"),
        ("city.rou.xml", "</routes>", "", r"city\.rou\.xml: not well-formed"),
        ("city.rou.xml", "wc ce", "wc nowhere", r"city\.sumocfg: SUMO cannot run it: .*'nowhere'"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(file, old, new, message, tmp_path, capfd):
    path = build_crossroads(tmp_path, BUSY_FLOWS, seconds=60)
    replace_text(tmp_path / file, old, new)
    with pytest.raises(InputError, match=message):
        load_scenario(path)
    assert capfd.readouterr() == ("", "")


def test_file_list_may_contain_whitespace(tmp_path):
    path = build_crossroads(tmp_path, {}, seconds=60)
    for name in "ab":
        trip = f'<trip id="{name}" depart="1" from="nc" to="cs"/>'
        (tmp_path / f"{name} 1.xml").write_text(f"<routes>{trip}</routes>")
    replace_text(path, "city.rou.xml", f"city.rou.xml , a 1.xml,\n\t{tmp_path}/b 1.xml")
    assert len(load_scenario(path).demand.trips) == 2


def test_comma_in_directory_name_is_reported(tmp_path):
    build_crossroads(tmp_path / "plain", {})
    directory = (tmp_path / "plain").rename(tmp_path / "Oak St, north")
    with pytest.raises(InputError, match=r"city\.sumocfg: SUMO splits paths at commas"):
        load_scenario(directory / "city.sumocfg")


@pytest.fixture(scope="module")
def net_file(tmp_path_factory):
    return build_crossroads(tmp_path_factory.mktemp("net"), {}).with_name("city.net.xml")


@settings(max_examples=150)
@given(st.data())
def test_network_with_deleted_lines_loads_or_raises_input_error(net_file, data):
    lines = net_file.read_text().splitlines()
    deleted_lines = data.draw(st.sets(st.integers(0, len(lines) - 1), min_size=1, max_size=3))
    corrupt_path = net_file.with_name("damaged.net.xml")
    corrupt_path.write_text(
        "\n".join(line for index, line in enumerate(lines) if index not in deleted_lines)
    )
    try:
        assert len(read_network(corrupt_path).lanes) > 0
    except InputError as error:
        assert str(error).startswith(str(corrupt_path))


def test_network_over_the_lane_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "MAX_LANES", 10)
    with pytest.raises(InputError, match=r"city\.net\.xml: larger than the limit of 10 lanes"):
        network.read_network(build_crossroads(tmp_path, BUSY_FLOWS).with_name("city.net.xml"))


def test_an_offset_of_begin_is_the_simulations_begin(tmp_path):
    config = '<begin value="37"/><additional-files value="a.xml"/>'
    path = build_crossroads(tmp_path, {"we": 300}, seconds=120, config=config)
    path.with_name("a.xml").write_text(
        '<additional><tlLogic id="c" programID="0" offset="begin"/></additional>'
    )
    (program,) = load_scenario(path).programs
    assert (program.offset_s, program.phase) == (37, 0)
