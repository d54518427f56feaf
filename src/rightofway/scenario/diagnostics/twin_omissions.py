"""Lists the elements, attributes and options of a scenario that the twin does not model."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from xml.etree.ElementTree import Element

from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.xml import iter_elements

_FEATURE_BY_TAG = {
    "closingLaneReroute": "lane closures",
    "closingReroute": "road closures",
    "destProbReroute": "rerouters",
    "routeProbReroute": "rerouters",
    "viaProbReroute": "rerouters",
    "parkingAreaReroute": "rerouters",
    "overtakingReroute": "rerouters",
    "stationReroute": "rerouters",
    "variableSpeedSign": "variable speed signs",
    "calibrator": "the speeds and removals of calibrators",
    "vaporizer": "vaporizers",
    "railSignalConstraints": "rail signal constraints",
    "ride": "the boarding times of passengers",
    "container": "containers",
    "containerFlow": "containers",
    "neigh": "overtaking in the opposite lane",
    "stopOffset": "stop line offsets",
    "restriction": "speed limits by vehicle class",
}
_FEATURE_BY_JUNCTION_TYPE = {"rail_signal": "rail signals", "rail_crossing": "level crossings"}
# Patterns of attribute names, by tag. `_MODELLED_ATTRIBUTES` are the exceptions.
_ATTRIBUTE_PATTERNS = {
    "vType": ("jm*", "lc*", "laneChangeModel", "impatience", "actionStepLength", "sigmaStep"),
    "edge": ("bidi",),
    "stop": ("triggered", "speed", "jump"),
}
_MODELLED_ATTRIBUTES = {"lcAssertive", "lcSpeedGain", "lcKeepRight"}
# Devices that change how a vehicle drives.
_DEVICES = (
    "bluelight",
    "driverstate",
    "fcd-replay",
    "friction",
    "glosa",
    "stationfinder",
    "taxi",
    "toc",
)
# Options that change the traffic, with the value that the twin assumes.
_ASSUMED_OPTIONS = {
    "default.action-step-length": "0",
    "device.rerouting.period": "0",
    "eager-insert": "false",
    "emergency-insert": "false",
    "ignore-junction-blocker": "-1",
    "insertion-checks": "all",
    "lanechange.duration": "0",
    "lanechange.overtake-right": "false",
    "max-num-persons": "-1",
    "max-num-vehicles": "-1",
    "no-internal-links": "false",
    "pedestrian.model": "striping",
    "sloppy-insert": "false",
    "step-method.ballistic": "false",
    "time-to-impatience": "180",
    "time-to-teleport.bidi": "-1",
    "tls.yellow.min-decel": "3",
}
# The last tags are listed so that the parser discards them as it streams.
_TAGS = {*_FEATURE_BY_TAG, *_ATTRIBUTE_PATTERNS, "junction", "param"} | {
    "connection",
    "vehicle",
    "trip",
    "person",
}


def find_twin_omissions(config: ScenarioConfig) -> set[str]:
    """Return a clause that completes "In the twin, ...", or none if nothing is omitted."""
    features = set(_iter_option_features(config))
    for file in config.get_input_files("net-file", "route-files", "additional-files"):
        for element in iter_elements(file, _TAGS):
            features.update(_iter_element_features(element))
    return {f"these are not modelled: {', '.join(sorted(features))}"} if features else set()


def _iter_element_features(element: Element) -> Iterator[str]:
    for pattern in _ATTRIBUTE_PATTERNS.get(element.tag, ()):
        for name in element.attrib.keys() - _MODELLED_ATTRIBUTES:
            if fnmatchcase(name, pattern):
                yield f"{element.tag}.{name}"
    if feature := _FEATURE_BY_TAG.get(element.tag):
        yield feature
    elif element.tag == "edge" and _restricts_lane_changes(element):
        yield "lane change restrictions"
    elif element.tag == "junction" and element.get("type") in _FEATURE_BY_JUNCTION_TYPE:
        yield _FEATURE_BY_JUNCTION_TYPE[element.attrib["type"]]
    elif element.tag == "param" and not _is_same_value(element.get("value", ""), "false"):
        for device in _DEVICES:
            if element.get("key") in (f"has.{device}.device", f"device.{device}.probability"):
                yield f"the {device} device"


def _restricts_lane_changes(edge: Element) -> bool:
    """A ban on entering an acceleration lane does not count, since the lane ends."""
    return any(
        "changeLeft" in right.attrib
        or (
            "changeRight" in left.attrib and _is_same_value(right.get("acceleration", "0"), "false")
        )
        for right, left in pairwise(edge.iter("lane"))
    )


def _iter_option_features(config: ScenarioConfig) -> Iterator[str]:
    options = config.options
    if options.get("load-state"):
        yield "the traffic of load-state"
    for name, assumed_value in _ASSUMED_OPTIONS.items():
        if not _is_same_value(options.get(name, assumed_value), assumed_value):
            yield f"the option {name}"
    for device in _DEVICES:
        probability = float(options.get(f"device.{device}.probability", 0))
        if probability > 0 or options.get(f"device.{device}.explicit"):
            yield f"the {device} device"


def _is_same_value(text: str, expected: str) -> bool:
    if expected == "false":
        return text.lower() in ("false", "0", "no", "off", "f", "-")
    try:
        return float(text) == float(expected)
    except ValueError:
        return text == expected
