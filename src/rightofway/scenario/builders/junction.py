"""The `junction` built-in: four arms of four lanes, with Weibull-distributed departures."""

import math
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from rightofway.scenario.builders.layout import (
    ARM_VECTORS,
    ARMS,
    Arm,
    NetworkLayout,
    Phase,
    get_exit_arm,
    map_aspects,
)
from rightofway.scenario.builders.options import Junction
from rightofway.scenario.sumo_files import ROUTES_FILE, create_element, write_xml

SIGNAL_ID = "C"
LANE_COUNT = 4
THROUGH_GREEN_S = 15
LEFT_GREEN_S = 7
YELLOW_S = 4
WEIBULL_SPAN = 3.0  # the duration in Weibull scale units; truncates 1 arrival in 8,000

SUBLANE_OPTIONS = {
    "lateral-resolution": 0.8,  # four sublanes per lane, each wide enough for a two-wheeler
    "collision.action": "warn",  # two-wheelers can touch in a queue; do not remove them
}
TWO_WHEELER_CLASSES = ("motorcycle", "moped")
# Compact alignment and small gaps let two-wheelers filter to the stop line.
TWO_WHEELER_ATTRIBUTES = {"width": 0.75, "minGap": 0.5, "minGapLat": 0.2, "latAlignment": "compact"}


def write_junction(options: Junction, directory: Path) -> Mapping[str, object] | None:
    _build_layout(options.arm_m).write_network(directory)
    write_xml(directory / ROUTES_FILE, "routes", _iter_demand(options))
    return SUBLANE_OPTIONS if options.two_wheeler_share > 0 else None


def _build_layout(arm_m: float) -> NetworkLayout:
    layout = NetworkLayout()
    layout.add_node(SIGNAL_ID, 0, 0, "traffic_light")
    arms = {}
    for name, (east, north) in ARM_VECTORS.items():
        arm = arms[name] = Arm(
            f"{name}_in", f"{name}_out", range(LANE_COUNT - 1), range(LANE_COUNT)
        )
        layout.add_node(name, east * arm_m, north * arm_m)
        layout.add_edge(arm.approach, name, SIGNAL_ID, LANE_COUNT, length=arm_m)
        layout.add_edge(arm.exit, SIGNAL_ID, name, LANE_COUNT, length=arm_m)
    layout.add_signal(SIGNAL_ID, arms, list(_iter_phases()))
    return layout


def _iter_phases() -> Iterator[Phase]:
    for street in ("NS", "EW"):
        for turns, green_s in (("TR", THROUGH_GREEN_S), ("L", LEFT_GREEN_S)):
            yield Phase(green_s, map_aspects("G", street, turns))
            yield Phase(YELLOW_S, map_aspects("y", street, turns))


def _iter_demand(options: Junction) -> Iterator[Element]:
    yield create_element("vType", id="car", accel=1.0, decel=4.5, sigma=0.5)
    if options.two_wheeler_share:
        yield from (
            create_element("vType", id=type_id, vClass=type_id, **TWO_WHEELER_ATTRIBUTES)
            for type_id in TWO_WHEELER_CLASSES
        )
    for arm in ARMS:
        for turn in "LTR":
            yield create_element(
                "route", id=arm + turn, edges=[f"{arm}_in", f"{get_exit_arm(arm, turn)}_out"]
            )
    rng = random.Random(int(options.seed))
    departures_s = sorted(
        _sample_departure_s(rng, options.seconds) for _ in range(options.vehicles)
    )
    routes = [_sample_route(rng, options) for _ in departures_s]
    for index, (depart_s, route) in enumerate(zip(departures_s, routes, strict=True)):
        # Sampled last, so that `two_wheeler_share` does not affect departures or routes.
        type_id = _sample_vehicle_type(rng, options.two_wheeler_share)
        yield create_element(
            "vehicle",
            id=f"{route}.{index}",
            type=type_id,
            route=route,
            depart=depart_s,
            departLane="best",
            departSpeed="max",
            **({"departPosLat": "random_free"} if type_id in TWO_WHEELER_CLASSES else {}),
        )


def _sample_vehicle_type(rng: random.Random, two_wheeler_share: float) -> str:
    mode_sample, class_sample = rng.random(), rng.random()
    return TWO_WHEELER_CLASSES[int(class_sample * 2)] if mode_sample < two_wheeler_share else "car"


def _sample_departure_s(rng: random.Random, seconds: int) -> int:
    """Sample a Weibull distribution of shape 2, truncated at `seconds`."""
    quantile = rng.random() * (1 - math.exp(-(WEIBULL_SPAN**2)))
    return int(math.sqrt(-math.log1p(-quantile)) / WEIBULL_SPAN * seconds)


def _sample_route(rng: random.Random, options: Junction) -> str:
    # Only random() is guaranteed to give the same sequence in every Python version.
    one_sided, arm, turning, side = (rng.random() for _ in range(4))
    origin = "W" if one_sided < options.one_sided_share else ARMS[int(arm * 4)]
    return origin + ("LR"[int(side * 2)] if turning < options.turn_share else "T")
