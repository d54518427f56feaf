"""The ring-and-barrier structure of a NEMA program, parsed from its `<tlLogic>`."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.scenario.config import parse_seconds

NO_RECALL, MIN_RECALL, MAX_RECALL = range(3)
_DEFAULT_MIN_RECALL = "1,2,3,4,5,6,7,8"
_ABSENT_PHASE = "0"
_SLOT_COUNT = 4  # of a ring

type Ring = tuple[tuple[int, ...], ...]


class RingPhase(NamedTuple):
    number: int
    state: str
    min_green_s: float
    max_green_s: float  # under coordination, the split less `yellow_s` and `red_s`
    extension_s: float
    yellow_s: float
    red_s: float
    recall: int


class RingBarrier(NamedTuple):
    """`rings[ring][side]` lists indices into `phases` in service order, lead phase first.

    Side 0 holds `barrier2Phases`, which are the coordinated phases, and side 1 holds
    `barrierPhases`. A phase that both rings list has the same index in each.
    """

    phases: tuple[RingPhase, ...]
    rings: tuple[Ring, ...]
    cycle_s: float  # 0 in free operation


def parse_ring_barrier(logic: Element) -> RingBarrier:
    """Parse a `<tlLogic type="NEMA">`.

    Raises:
        ValueError: The parameters do not describe two rings and two barriers.
    """
    parameters = {item.attrib["key"]: item.get("value", "") for item in logic.iter("param")}
    recalls = dict.fromkeys(
        parse_numbers(parameters.get("minRecall", _DEFAULT_MIN_RECALL)), MIN_RECALL
    ) | dict.fromkeys(parse_numbers(parameters.get("maxRecall", "")), MAX_RECALL)
    phases = tuple(_parse_phase(phase, recalls) for phase in logic.iter("phase"))
    barriers = (
        parse_numbers(parameters.get("barrier2Phases", parameters.get("coordinatePhases", ""))),
        parse_numbers(parameters.get("barrierPhases", "")),
    )
    indices = {phase.number: index for index, phase in enumerate(phases)}
    rings: list[Ring] = []
    for name in ("ring1", "ring2"):
        numbers = parse_numbers(parameters.get(name, ""))
        if undefined := set(numbers) - indices.keys():
            raise ValueError(f"{name} lists phase {min(undefined)}, which is not defined")
        sides = _split_by_slot(
            parameters.get(name, ""), barriers, len(rings)
        ) or _split_at_barriers(name, numbers, barriers, len(rings))
        rings.append(tuple(tuple(indices[number] for number in side) for side in sides))
    is_coordinated = parse_boolean(parameters.get("coordinate-mode", ""))
    cycle_s = parameters.get("total-cycle-length", parameters.get("cycle-length", "60"))
    return RingBarrier(phases, tuple(rings), float(cycle_s) if is_coordinated else 0.0)


def parse_boolean(text: str) -> bool:
    """Parse a parameter as SUMO does. An empty `text` is false."""
    return text.lower() in ("true", "t", "1", "yes", "on", "x")


def parse_numbers(text: str) -> list[int]:
    """Parse a list of phase numbers, without the zeros that mark absent phases."""
    return [int(item) for item in text.replace(",", " ").split() if item != _ABSENT_PHASE]


def _parse_phase(phase: Element, recalls: dict[int, int]) -> RingPhase:
    number, duration = int(phase.get("name", "0")), phase.attrib["duration"]
    min_green_s, max_green_s = (
        parse_seconds(phase.get(key, duration)) for key in ("minDur", "maxDur")
    )
    extension_s, yellow_s, red_s = (
        parse_seconds(phase.get(key, "0")) for key in ("vehext", "yellow", "red")
    )
    return RingPhase(
        number,
        phase.attrib["state"],
        min_green_s,
        max_green_s,
        extension_s,
        yellow_s,
        red_s,
        recalls.get(number, NO_RECALL),
    )


def _split_by_slot(
    text: str, barriers: tuple[list[int], list[int]], ring: int
) -> tuple[list[int], list[int]] | None:
    """Split a ring as SUMO does, after its second slot. None unless that separates `barriers`.

    A coordinated phase that leads, as in "2,1,3,4", is then not the last on its side.
    """
    slots = text.replace(",", " ").split()
    first, second = (parse_numbers(" ".join(half)) for half in (slots[:2], slots[2:]))
    main, minor = (set(barrier[ring : ring + 1]) for barrier in barriers)
    for sides in ((first, second), (second, first)):
        if len(slots) <= _SLOT_COUNT and main & set(sides[0]) and minor & set(sides[1]):
            return sides
    return None


def _split_at_barriers(
    name: str, numbers: list[int], barriers: tuple[list[int], list[int]], ring: int
) -> tuple[list[int], list[int]]:
    """Split the cyclic order `numbers` after the ring's phase in each of `barriers`."""
    ends = []
    for barrier in barriers:
        candidates = [number for number in barrier[ring:] + barrier[:ring] if number in numbers]
        if not candidates:
            raise ValueError(f"{name} has no phase at one of the barriers")
        ends.append(candidates[0])
    start = numbers.index(ends[1]) + 1
    rotated = numbers[start:] + numbers[:start]
    split = rotated.index(ends[0]) + 1
    return rotated[:split], rotated[split:] or rotated[-1:]
