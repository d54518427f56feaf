import pytest
from signal_harness import create_geometry, create_program

from rightofway.tasks.signals.timing.derivation import derive_rules
from rightofway.tasks.signals.timing.timing_plan import derive_timing_plan

# By phase: its state, and its split less 5 s of clearance.
PHASES = {1: ("Grrrr", 15), 2: ("rGrrr", 35), 5: ("rrGrr", 10), 6: ("rrrGr", 40), 4: ("rrrrG", 35)}


@pytest.mark.parametrize(
    ("ring1", "controller_type", "offset_s", "slots"),
    [
        ("1,2,0,4", "TS2", 30 - 15 - 5, [("GrGrr", 20), ("rGrGr", 40), ("rrrrG", 40)]),
        ("1,2,0,4", "Type 170", 30 - 55 - 5, [("GrGrr", 20), ("rGrGr", 40), ("rrrrG", 40)]),
        ("2,1,0,4", "TS2", 30 - 5, [("rGGrr", 15), ("rGrGr", 25), ("GrrGr", 20), ("rrrrG", 40)]),
    ],
)
def test_a_nema_plan_follows_the_rings_splits_and_offset(ring1, controller_type, offset_s, slots):
    parameters = {"ring1": ring1, "ring2": "5,6,0,4", "controllerType": controller_type}
    parameters |= {"barrier2Phases": "2,6", "barrierPhases": "4,4"}
    parameters |= {"coordinate-mode": "true", "total-cycle-length": 100}
    phases = [
        (state, 99, {"name": number, "minDur": 5, "maxDur": green_s, "yellow": 3, "red": 2})
        for number, (state, green_s) in PHASES.items()
    ]
    program = create_program(*phases, kind="NEMA", parameters=parameters)._replace(offset_s=30)
    plan = derive_timing_plan([program], {"c": derive_rules(program, create_geometry())}, 0.0)
    assert plan == {"c": (offset_s, slots)}
