import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scenario_fixtures import build_crossroads
from scipy.optimize import linprog
from town_fixtures import load_small_town

import rightofway
from rightofway import InputError
from rightofway.learn.common import replay_buffer
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.runtime.baselines import DriverParams
from rightofway.tasks.driving.runtime.env_config import EnvConfig
from rightofway.tasks.driving.simulation import dynamics
from rightofway.tasks.driving.simulation.backend import DrivingBackend, TripRequest
from rightofway.tasks.driving.simulation.scene import COLLIDED, DRIVING, STEP_S
from rightofway.tasks.driving.simulation.step import DrivingStepOptions
from rightofway.tasks.driving.task import DrivingTask

FULL_THROTTLE = np.array([[1.0, 0, 0, 0, 0]])


@pytest.fixture(scope="module")
def crossroads(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cross")
    return rightofway.load_scenario(
        build_crossroads(directory, {"ns": 60}, "priority", seconds=120)
    )


@pytest.fixture(scope="module")
def straight_road(crossroads):
    """A straight, empty route of 380 m, eastwards."""
    return DrivingTask(crossroads, DrivingConfig(origin="10,198", target="390,198")).driving_map


def start_single_trip(driving_map, has_shield=False):
    backend = DrivingBackend(
        driving_map, DrivingStepOptions(DriverParams(), has_safety_shield=has_shield), 1, 4
    )
    backend.start_trips({0: TripRequest(0)})
    return backend, backend.egos[0]


def add_parked_car(backend, ahead_m, left_m, heading=0.0):
    """Add a stationary 5 by 1.8 m car, marked as already detected."""
    ego = backend.egos[0]
    pose = ego["x"] + ahead_m, ego["y"] + left_m, math.cos(heading), math.sin(heading)
    backend.set_other_vehicles(
        [(*pose, 0.0, 5.0, 1.8, 10.0, backend.scenes.routes[0, 0]["lane"], -1, 0)]
    )
    backend.scenes.drivers["last_detected_step"][0, 0] = ego["step"] + 1


def make_env(**options):
    return gymnasium.make(
        "rightofway/Emergency-v0", **{"scenario": load_small_town()} | options
    ).unwrapped


def test_braking_distance_matches_the_deceleration(straight_road):
    backend, ego = start_single_trip(straight_road)
    while ego["speed_m_s"] < 20:
        backend.advance_trips(FULL_THROTTLE)
    speed, from_m = ego["speed_m_s"], ego["x"]
    for _ in range(20):
        backend.advance_trips(np.array([[0.0, 0, 1, 0, 0]]))
    assert ego["speed_m_s"] == 0
    assert ego["x"] - from_m == pytest.approx(speed**2 / (2 * dynamics.BRAKE_M_S2), abs=0.05)


def test_reverse_moves_backwards_and_the_handbrake_prevents_motion(straight_road):
    backend, ego = start_single_trip(straight_road)
    start_m = ego["x"]
    backend.advance_trips(np.array([[1.0, 0, 0, 0, 1]]))
    assert ego["x"] == start_m
    backend.advance_trips(np.array([[1.0, 0, 0, 1, 0]]))
    assert ego["x"] < start_m and ego["speed_m_s"] < 0


@pytest.mark.parametrize(
    ("speed", "curvature"), [(1.0, math.tan(dynamics.MAX_WHEEL_ANGLE) / 4), (15, 6 / 225)]
)
def test_a_turn_to_the_right_is_limited_by_lock_when_slow_and_by_grip_when_fast(
    straight_road, speed, curvature
):
    backend, ego = start_single_trip(straight_road)
    ego["speed_m_s"], ego["wheel"] = speed, -dynamics.MAX_WHEEL_ANGLE
    backend.advance_trips(np.array([[0.19, 1, 0, 0, 0]]))
    assert ego["heading"] == pytest.approx(-curvature * speed * STEP_S, rel=0.02)


@settings(max_examples=150)
@given(st.floats(-7, 7), st.floats(-5, 5), st.floats(0, math.pi))
def test_a_collision_is_an_overlap_of_the_two_footprints(straight_road, ahead_m, left_m, heading):
    backend, ego = start_single_trip(straight_road)
    add_parked_car(backend, ahead_m, left_m, heading)
    backend.advance_trips(np.zeros((1, 5)))
    # The depth of the deepest point that lies in both, as a linear program.
    cos, sin = math.cos(heading), math.sin(heading)
    sides = [(1, 0, 6.37 / 2, 0), (0, 1, 2.35 / 2, 0), (cos, sin, 2.5, 1), (-sin, cos, 0.9, 1)]
    rows = [(s * a, s * b, 1) for a, b, _, _ in sides for s in (1, -1)]
    limits = [h + s * far * (a * ahead_m + b * left_m) for a, b, h, far in sides for s in (1, -1)]
    depth_m = -linprog([0, 0, -1], rows, limits, bounds=(None, None)).fun
    assert abs(depth_m) < 1e-4 or (ego["outcome"] == COLLIDED) == (depth_m > 0)


@settings(max_examples=25)
@given(st.floats(12, 200), st.floats(-1.9, 1.9), st.floats(0, math.pi))
def test_the_shield_prevents_a_full_throttle_collision_with_a_parked_car(
    straight_road, ahead_m, left_m, heading
):
    for has_shield in (False, True):
        backend, ego = start_single_trip(straight_road, has_shield)
        add_parked_car(backend, ahead_m, left_m, heading)
        for _ in range(90):
            backend.advance_trips(FULL_THROTTLE)
        assert ego["outcome"] == (DRIVING if has_shield else COLLIDED)


def test_drivers_pull_over_and_slow_for_the_siren_and_not_without_it(straight_road):
    for is_rule_compliant in (False, True):
        backend = DrivingBackend(
            straight_road,
            DrivingStepOptions(DriverParams(), is_rule_compliant=is_rule_compliant),
            1,
            4,
        )
        backend.start_trips({0: TripRequest(0)})
        backend.egos["speed_m_s"] = 5.0
        add_parked_car(backend, 50.0, 0.0)
        for _ in range(15):
            backend.advance_trips(np.zeros((1, 5)))
        driver = backend.scenes.drivers[0, 0]
        assert driver["shift_m"] == pytest.approx(
            0 if is_rule_compliant else -(3.2 - 1.8) / 2 - 0.3
        )
        assert (driver["speed_cap_m_s"] <= 4) != is_rule_compliant


def test_trips_exceed_the_minimum_length_and_are_equal_across_backends():
    task = DrivingTask(load_small_town(), DrivingConfig())
    backends = (
        task.create_backend("twin", DrivingStepOptions(DriverParams()), 40),
        DrivingBackend(task.driving_map, DrivingStepOptions(DriverParams()), 40, 1),
    )
    for backend in backends:
        backend.start_trips({index: TripRequest(7, index) for index in range(40)})
    first, second = (backend.egos[["x", "y", "route_m"]].tolist() for backend in backends)
    assert first == second and len(set(first)) == 40
    assert backends[0].egos["route_m"].min() >= 200


@pytest.mark.parametrize(
    "options",
    [{}, {"controls": "guided"}, {"controls": "full"}, {"preset": "paper", "image_px": 40}],
)
def test_gymnasiums_checker_passes(options):
    check_env(make_env(render_mode="rgb_array", **options))


def test_the_papers_spaces_and_replay_capacity():
    env = make_env(preset="paper")
    assert env.action_space.n == 28
    assert (env.observation_space.shape, env.observation_space.dtype) == ((300, 300, 3), np.uint8)
    assert (
        5000
        <= replay_buffer.compute_max_capacity(EnvConfig("image").spaces)
        < 4e9 / (2 * 300 * 300 * 3)
    )


def test_the_image_is_heading_up_at_ten_pixels_a_metre_with_the_route(crossroads):
    image = make_env(
        scenario=crossroads, origin="198,390", target="198,10", observation="image"
    ).reset()[0]
    rows, columns = np.nonzero((image > 250).all(-1))
    assert (np.ptp(rows), np.ptp(columns)) == pytest.approx((63, 23), abs=2)
    assert (rows.mean(), columns.mean()) == pytest.approx((224.5, 149.5), abs=1)
    assert image[:185, 150].tolist() == [[0, 90, 255]] * 185
    # Traffic is right-hand, so the opposite lane is on the ego's left.
    assert image[100, 150 - 32].all() and not image[100, 150 + 32].any()


def test_off_road_rewards_are_negative_and_the_terms_sum_to_the_reward(crossroads):
    env = make_env(scenario=crossroads, origin="10,198", target="390,198")
    env.reset(seed=1)
    steps = []
    while not steps or not steps[-1][2]:
        steps.append(env.step(np.array([1.0, 0.05])))
    off_road = [(reward, info) for _, reward, _, _, info in steps if info["reward_off_road"]]
    assert len(off_road) > 2 and all(r < 0 and not i["reward_progress"] for r, i in off_road)
    assert steps[-1][4]["metrics"]["arrived"] == 0 < steps[-1][4]["metrics"]["off_road_share"]
    for _, reward, _, _, info in steps:
        assert reward == pytest.approx(sum(v for k, v in info.items() if k.startswith("reward_")))


def test_the_paper_ends_an_idle_trip_after_30_s(crossroads):
    env = make_env(scenario=crossroads, preset="paper", observation="vector", origin="10,198")
    env.reset(seed=1)
    steps = [env.step(0) for _ in range(150)]
    assert [step[2] for step in steps] == [False] * 149 + [True]
    assert steps[-1][1] == steps[-1][4]["reward_idle"] == -100


def test_a_sub_environment_equals_the_single_environment_with_its_seed():
    vector_env = gymnasium.make_vec(
        "rightofway/Emergency-v0", 70, scenario=load_small_town(), controls="guided"
    )
    single_env = make_env(controls="guided")
    vector_env.reset(seed=5), single_env.reset(seed=5 + 66)
    for _ in range(40):
        observation = vector_env.step(np.zeros((70, 2)))[0][66]
        assert np.array_equal(observation, single_env.step(np.zeros(2))[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"origin": "ce", "target": "wc"}, "the target wc cannot be reached from ce"),
        ({"target": "nowhere"}, "neither an edge's id nor x,y"),
        ({"target": "900,900"}, "not within 20 m of a street"),
        ({"target": "nan,0"}, "not within 20 m of a street"),
        ({"shortest_trip_m": 900}, "no target lies 900 to 1,500 m by road"),
        ({"controls": "wheel"}, "controls is 'wheel'"),
        ({"reward": "speed"}, "reward is 'speed'"),
        ({"pre_emption": True}, "for sumo, not for twin"),
        ({"engine": "carla"}, "host and port"),
        ({"colour": "red"}, "colour is not a setting"),
    ],
)
def test_invalid_options_are_rejected_by_name(crossroads, options, message):
    with pytest.raises(InputError, match=message):
        make_env(scenario=crossroads, **options)


@pytest.mark.parametrize(
    ("controls", "action"),
    [("paper", 28), ("paper", 1.5), ("continuous", [np.nan, 0]), ("full", [0])],
)
def test_an_invalid_action_is_rejected(crossroads, controls, action):
    env = make_env(scenario=crossroads, controls=controls)
    env.reset(seed=0)
    with pytest.raises(InputError, match="action"):
        env.step(action)
