"""Travel modes, and the number of persons that each vehicle represents."""

from collections.abc import Container, Iterable
from pathlib import Path

from rightofway.scenario.xml import iter_elements

CAR, PEDESTRIAN = "car", "pedestrian"
_CLASSES_BY_MODE = {
    "bus": ("bus", "coach"),
    "tram": ("tram", "rail_urban", "rail", "rail_electric", "rail_fast", "subway"),
    "bicycle": ("bicycle", "scooter"),
    "motorcycle": ("motorcycle", "moped"),
    "emergency": ("emergency",),
}
MODES = CAR, *_CLASSES_BY_MODE, PEDESTRIAN
PRIORITY_CLASSES = "bus", "tram", "emergency"  # classes that report their route to signals
_DEFAULT_PASSENGERS = {"bus": 20, "tram": 50}  # used if `personNumber` is absent


def get_travel_mode(vehicle_class: str) -> str:
    """Return the mode of `vehicle_class`. Unlisted classes, such as trucks, count as cars."""
    return next(
        (mode for mode, classes in _CLASSES_BY_MODE.items() if vehicle_class in classes), CAR
    )


def get_person_count(vehicle_class: str, passengers: float) -> float:
    return passengers or _DEFAULT_PASSENGERS.get(get_travel_mode(vehicle_class), 1)


def read_passenger_counts(files: Iterable[Path]) -> dict[str, int]:
    """Return `personNumber` by id, for each vehicle and flow that has one."""
    return {
        element.get("id", ""): int(element.attrib["personNumber"])
        for file in files
        for element in iter_elements(file, {"vehicle", "trip", "flow"})
        if "personNumber" in element.attrib
    }


def find_definition_id(name: str, definitions: Container[str]) -> str:
    """Strip the ".N" suffixes that flows and scaling add, until `name` is in `definitions`."""
    while name and name not in definitions:
        name = name.rpartition(".")[0]
    return name
