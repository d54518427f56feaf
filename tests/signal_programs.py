"""Hypothesis strategies for the `<tlLogic>` of a four-arm junction in right-hand traffic.

Arms are numbered clockwise. Links 3a, 3a + 1 and 3a + 2 are the right turn, the through and the
left turn from arm a, and link 12 + a is the crossing over it.
"""

from itertools import pairwise, permutations

from hypothesis import strategies as st
from signal_harness import format_logic

RIGHT, THROUGH, LEFT = range(3)
ARMS, CROSSINGS, LINK_COUNT = range(4), range(12, 16), 16


def _get_exit_arm(link):
    return (link // 3 + 3 - link % 3) % 4


def _has_path_conflict(link, other):
    """A path is a chord of a circle, on which arm a has its entry at 2a and its exit at 2a + 1."""
    ends, other_ends = ((2 * (item // 3), 2 * _get_exit_arm(item) + 1) for item in (link, other))
    is_crossing = sum(min(ends) < end < max(ends) for end in other_ends) == 1
    return ends[0] != other_ends[0] and (ends[1] == other_ends[1] or is_crossing)


VEHICLE_FOES = {pair for pair in permutations(range(12), 2) if _has_path_conflict(*pair)}
OPPOSED_TURNS = {(a, b) for a, b in VEHICLE_FOES if (a % 3, b % 3) == (LEFT, THROUGH)}
CROSSED_LINKS = {
    (12 + arm, link)
    for arm in ARMS
    for link in range(12)
    if arm in (link // 3, _get_exit_arm(link))
}


def _create_state(*aspect_maps):
    aspects = {link: aspect for item in aspect_maps for link, aspect in item.items()}
    return "".join(aspects.get(link, "r") for link in range(LINK_COUNT))


def _map_arm(arm, aspects):
    return {3 * arm + turn: aspect for turn, aspect in enumerate(aspects) if aspect != "r"}


def _create_times(low_s, high_s, is_fractional):
    scale = 10 if is_fractional else 1
    return st.integers(low_s * scale, high_s * scale).map(lambda value: value / scale)


def _draw_axis(draw, arm, has_crossings):
    """Return the stages of `arm` and the arm opposite, each as (vehicle aspects, walk aspects)."""
    opposite, right = arm + 2, "g" if has_crossings else "G"
    left = draw(st.sampled_from("gr"))
    walks = {12 + (arm + side) % 4: "G" for side in (1, 3) if has_crossings}
    through = _map_arm(arm, right + "G" + left) | _map_arm(opposite, right + "G" + left), walks
    lefts = _map_arm(arm, "rrG") | _map_arm(opposite, "rrG"), {}
    first, second = ((_map_arm(item, right + "GG"), {}) for item in (arm, opposite))
    orders = [[lefts, through], [through, lefts], [first, through, second], [first, second]]
    return draw(st.sampled_from([[through], [first, through], *orders] if left == "g" else orders))


def _draw_transition(draw, old, new, create_times, style):
    """Return the phases between two states, as [state, duration_s, attributes]."""

    def get_yellow_aspect(link):
        change = old[link] + new[link]
        if link in CROSSINGS and change != "GG":
            return "r"
        if change in ("Gr", "gr") or (change == "Gg" and style["downgrade"] != "direct"):
            return "y"
        return "y" if change == "gG" and style["stops_permitted"] else old[link]

    yellow = "".join(map(get_yellow_aspect, range(LINK_COUNT)))
    phases = [[yellow, draw(create_times(3, 5)), {}]] if "y" in yellow else []
    red = yellow.replace("y", "r")
    if style["has_all_red"] or not phases:
        phases.append([red, draw(create_times(1, 4)), {}])
    if style["has_red_amber"]:
        starting = {link for link in range(12) if red[link] == "r" != new[link]}
        if starting:
            amber = _create_state(dict(enumerate(red)), dict.fromkeys(starting, "u"))
            phases.append([amber, draw(create_times(1, 2)), {}])
    return phases


def _draw_stage(draw, vehicles, walks, create_times, has_minimums):
    """Return a stage's phases: any pedestrian lead, the green, and any pedestrian clearance."""
    attributes = {}
    if has_minimums and draw(st.booleans()):
        attributes = {"minDur": draw(create_times(3, 18)), "maxDur": 50}
    phases = [[_create_state(vehicles, walks), draw(create_times(4, 30)), attributes]]
    if walks:
        phases.append([_create_state(vehicles), draw(create_times(3, 12)), {}])
    if walks and vehicles and draw(st.booleans()):
        phases.insert(0, [_create_state(walks), draw(create_times(2, 12)), {}])
    return phases


@st.composite
def staged_logics(draw):
    """A static or actuated program. Phase 0 recurs, and the file order may be any."""
    has_crossings, has_minimums, is_fractional = (draw(st.booleans()) for _ in range(3))
    style = {name: draw(st.booleans()) for name in ("has_all_red", "has_red_amber")}
    style["stops_permitted"] = draw(st.booleans())
    style["downgrade"] = draw(st.sampled_from(["yellow", "direct"]))
    kind = draw(st.sampled_from(["static", "actuated"]))

    def create_times(low_s, high_s):
        return _create_times(low_s, high_s, is_fractional)

    specs = [*_draw_axis(draw, 0, has_crossings), *_draw_axis(draw, 1, has_crossings)]
    if has_crossings and draw(st.booleans()):
        specs.append(({}, dict.fromkeys(CROSSINGS, "G")))
    stages = [_draw_stage(draw, *spec, create_times, has_minimums) for spec in specs]
    phases, successors = [phase for stage in stages for phase in stage], {}

    def link_phases(items):
        for phase, successor in pairwise(items):
            successors.setdefault(id(phase), []).append(successor)

    for index, stage in enumerate(stages):
        link_phases(stage)
        skips = len(stages) > 2 and draw(st.integers(0, 3)) == 3
        for offset in (1, 2) if skips else (1,):
            target = stages[(index + offset) % len(stages)][0]
            transition = _draw_transition(draw, stage[-1][0], target[0], create_times, style)
            link_phases([stage[-1], *transition, target])
            phases += transition
    if draw(st.booleans()):  # no phase leads to these
        unreachable = [["G" * LINK_COUNT, 1, {}], ["y" * LINK_COUNT, 1, {}]]
        link_phases([*unreachable, phases[0]])
        phases += unreachable
    phases[1:] = draw(st.permutations(phases[1:]))
    indices = {id(phase): index for index, phase in enumerate(phases)}
    for phase in phases:
        phase[2]["next"] = " ".join(str(indices[id(item)]) for item in successors[id(phase)])
    return format_logic(*phases, kind=kind)


@st.composite
def nema_logics(draw):
    """Each left leads, lags or is only permitted, and the side street may have split phases."""
    is_fractional, has_stop_signs = draw(st.booleans()), draw(st.booleans())
    base = {3 * arm + RIGHT: "s" for arm in ARMS if has_stop_signs}
    rings, barriers, states = ([], []), ([], []), {}
    for side, arm in enumerate((0, 1)):
        if side and draw(st.booleans()):
            states |= {3: _map_arm(arm, "GGG"), 4: _map_arm(arm + 2, "GGG")}
            for ring in rings:
                ring += 3, 4
            barriers[side].extend((4, 4))
            continue
        modes = [draw(st.sampled_from(["permitted", "protected", "both"])) for _ in rings]
        for index, (approach_arm, opposite) in enumerate(((arm, arm + 2), (arm + 2, arm))):
            numbers = [4 * index + 2 * side + 2]
            states[numbers[0]] = _map_arm(
                approach_arm, "GGr" if modes[index] == "protected" else "GGg"
            )
            if modes[1 - index] != "permitted":
                states[numbers[0] - 1] = _map_arm(opposite, "rrG")
                numbers.insert(draw(st.integers(0, 1)), numbers[0] - 1)
            rings[index].extend([0] * (2 - len(numbers)) + numbers)
            barriers[side].append(draw(st.sampled_from(numbers)))
    ranges_s = {"minDur": (3, 18), "yellow": (3, 5), "red": (0, 3)}
    phases = [
        (
            _create_state(base, aspects),
            99,
            {key: draw(_create_times(*item, is_fractional)) for key, item in ranges_s.items()}
            | {"name": number, "maxDur": 40, "vehext": 2},
        )
        for number, aspects in states.items()
    ]
    lists = {"ring1": rings[0], "ring2": rings[1], "minRecall": draw(st.sampled_from([(2, 6), ()]))}
    lists |= {"barrier2Phases": barriers[0], "barrierPhases": barriers[1]}
    parameters = {key: ",".join(map(str, numbers)) for key, numbers in lists.items()}
    return format_logic(*phases, kind="NEMA", parameters=parameters)
