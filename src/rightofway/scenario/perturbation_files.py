"""Writes a perturbed scenario as self-contained SUMO files."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from rightofway.jit.records import Row
from rightofway.scenario.copying import copy_inputs, write_options
from rightofway.scenario.demand import get_departure_attributes
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import Perturbation, add_breakdowns
from rightofway.scenario.sumo_files import create_element, write_xml
from rightofway.scenario.xml import read_root

_VEHICLE_TAGS = "vehicle", "trip", "flow"


def write_perturbed_scenario(
    scenario: Scenario, perturbation: Perturbation, seed: int, directory: Path
) -> Path:
    """Write each vehicle explicitly, copy all other inputs, and return the .sumocfg's path."""
    config = scenario.config
    directory.mkdir(parents=True)
    options = copy_inputs(config, directory, _drop_vehicles)

    # SUMO reads route files incrementally, so move the types to a file that it loads first.
    types = []
    for name in filter(None, options["route-files"].split(",")):
        elements = list(read_root(directory / name))
        types += [element for element in elements if element.tag.startswith("vType")]
        write_xml(
            directory / name,
            "routes",
            [element for element in elements if not element.tag.startswith("vType")],
        )
    outages = [perturbation.outage.as_element()] if perturbation.outage else []
    write_xml(directory / "case.add.xml", "additional", [*types, *outages])
    write_xml(directory / "case.rou.xml", "routes", _iter_vehicles(scenario, perturbation, seed))
    for option, name in (("additional-files", "case.add.xml"), ("route-files", "case.rou.xml")):
        options[option] = f"{options[option]},{name}".lstrip(",")
    options |= {"begin": f"{config.begin_s}", "end": f"{config.end_s}", "scale": "1"}
    return write_options(directory, options)


def _drop_vehicles(child: Element) -> Element | None:
    for vehicle_type in child.iter("vType"):
        vehicle_type.attrib.pop("scale", None)  # the trips are already scaled
    return None if child.tag in (*_VEHICLE_TAGS, "interval") else child


def _iter_vehicles(scenario: Scenario, perturbation: Perturbation, seed: int) -> Iterator[Element]:
    scenario = add_breakdowns(
        scenario, [perturbation.closed_lane] if perturbation.closed_lane else []
    )
    trips, depart_s = perturbation.sample_departures(scenario, np.random.default_rng(seed))
    for sequence_number, index in enumerate(np.argsort(depart_s, kind="stable")):
        if scenario.config.begin_s <= depart_s[index] < scenario.config.end_s:
            vehicle = _create_vehicle(scenario, scenario.demand.trips[trips[index]])
            vehicle.attrib = {
                "id": f"case.{sequence_number}",
                "depart": f"{depart_s[index]:.2f}",
            } | vehicle.attrib
            yield vehicle


def _create_vehicle(scenario: Scenario, trip: Row) -> Element:
    network, demand = scenario.network, scenario.demand
    edges = [network.edge_ids[edge] for edge in demand.get_route(trip["route"])]
    # SUMO names a per-vehicle copy of a type TYPE@VEHICLE.
    attributes = {
        "type": demand.type_ids[trip["type"]].partition("@")[0]
    } | get_departure_attributes(trip)
    attributes |= {"personNumber": int(trip["person_count"])} if trip["person_count"] > 1 else {}
    if trip["has_dynamic_route"]:
        return create_element("trip", from_=edges[0], to=edges[-1], **attributes)
    stops = [
        create_element(
            "stop",
            lane=network.lane_ids[stop["lane"]],
            endPos=stop["position_m"],
            duration=stop["duration_s"],
            **({"until": stop["until_s"]} if stop["until_s"] > 0 else {}),
        )
        for stop in demand.stops[trip["first_stop"] : trip["end_stop"]]
    ]
    return create_element("vehicle", create_element("route", edges=edges), *stops, **attributes)
