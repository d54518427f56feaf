"""The rules of a NEMA program, from its rings, its barriers and each phase's own times."""

from collections import defaultdict
from itertools import product
from xml.etree.ElementTree import Element

from rightofway.tasks.signals.safety.audit.files import parse_time_s
from rightofway.tasks.signals.safety.audit.geometry import Geometry
from rightofway.tasks.signals.safety.audit.rules import (
    PROTECTED,
    Rules,
    get_green_level,
    record_minimum,
)

_ASPECT_PRECEDENCE = "GgsyYuOor"  # of two concurrent phases, SUMO shows the aspect listed first


def derive_nema_rules(logic: Element, geometry: Geometry) -> Rules:
    parameters = {item.attrib["key"]: item.get("value", "") for item in logic.iter("param")}
    cycle = parameters.get("total-cycle-length") or parameters.get("cycle-length") or "0"
    rules = Rules(geometry, parse_time_s(cycle))
    phases = {int(phase.get("name", 0)): phase for phase in logic.iter("phase")}
    first_ring, second_ring = (
        {number: sides for number, sides in _map_sides(parameters, key).items() if number in phases}
        for key in ("ring1", "ring2")
    )
    for number in first_ring | second_ring:
        _add_phase(rules, phases[number])
    for first, second in product(first_ring, second_ring):
        runs_alone = first in second_ring or second in first_ring
        if not runs_alone and first_ring[first] & second_ring[second]:
            _add_concurrent_states(rules, *(phases[key].attrib["state"] for key in (first, second)))
    return rules


def _parse_numbers(text: str) -> list[int]:
    return [number for number in map(int, text.replace(",", " ").split()) if number]


def _map_sides(parameters: dict[str, str], ring_key: str) -> dict[int, set[int]]:
    """Map each phase of a ring to the barrier that ends its side: 0, 1 or both."""
    ring = _parse_numbers(parameters.get(ring_key, ""))
    barriers = (
        _parse_numbers(parameters.get("barrierPhases", "")),
        _parse_numbers(parameters.get("barrier2Phases") or parameters.get("coordinatePhases", "")),
    )
    sides: dict[int, set[int]] = defaultdict(set)
    slots = parameters.get(ring_key, "").replace(",", " ").split()
    halves = [_parse_numbers(" ".join(half)) for half in (slots[:2], slots[2:])]
    # SUMO crosses after the second slot, so a barrier's named phase may lead on its side.
    is_halved = len(slots) <= 4 and all({*barriers[0], *barriers[1]} & {*half} for half in halves)
    for index, number in enumerate(ring):
        rotated = halves[index >= len(halves[0])] if is_halved else ring[index:] + ring[:index]
        last = next((item for item in rotated if item in barriers[0] + barriers[1]), None)
        sides[number] |= {side for side, barrier in enumerate(barriers) if last in barrier}
    return sides


def _add_phase(rules: Rules, phase: Element) -> None:
    state = phase.attrib["state"]
    min_green_s = parse_time_s(phase.get("minDur", phase.attrib["duration"]))
    yellow_s, red_s = (parse_time_s(phase.get(key, "0")) for key in ("yellow", "red"))
    rules.allow_state(state)
    rules.allow_state("r" * len(state))
    for link, level in enumerate(map(get_green_level, state)):
        if level:
            record_minimum(rules.green_s, link, min_green_s)
            record_minimum(rules.yellow_s, (link, level), yellow_s)
            record_minimum(rules.yellow_to_red_s, link, yellow_s)
            for foe in range(len(state)):
                if rules.are_foes(link, foe):
                    record_minimum(rules.intergreen_s, (link, level, foe), yellow_s + red_s)
        if level == PROTECTED:
            record_minimum(rules.protected_s, link, min_green_s)


def _add_concurrent_states(rules: Rules, first: str, second: str) -> None:
    aspect_pairs = list(zip(first, second, strict=True))
    rules.allow_state("".join(min(pair, key=_ASPECT_PRECEDENCE.find) for pair in aspect_pairs))
    rules.allowed_stops |= {link for link, pair in enumerate(aspect_pairs) if "s" in pair}
