import io
import json
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from town_fixtures import get_shared_file

from rightofway import InputError
from rightofway.cli import main
from rightofway.tasks.racing import env
from rightofway.tasks.racing.optimal_lap import compute_min_lap_time_s
from rightofway.tasks.racing.race import load_racer
from rightofway.tasks.racing.rewards import PAPER_REWARDS
from rightofway.tasks.racing.track import Track

DOCUMENTED_PARAMS = {
    *("x", "y", "heading", "speed", "steering_angle", "progress", "steps", "track_length"),
    *("track_width", "distance_from_center", "waypoints", "closest_waypoints", "is_offtrack"),
    *("all_wheels_on_track", "is_left_of_center", "is_crashed", "is_reversed", "closest_objects"),
    *(f"objects_{name}" for name in ("distance", "heading", "left_of_center", "location", "speed")),
}


def build_circle(radius_m=2.0, width_m=1.0, turns=1.0):
    directions = np.exp(2j * np.pi * np.linspace(0, turns, 121))
    radii_m = radius_m, radius_m - width_m / 2, radius_m + width_m / 2
    return np.column_stack([radius * directions for radius in radii_m]).view(float)


def save_track(directory, rows):
    np.save(directory / "track.npy", rows)
    return directory / "track.npy"


def make_env(**options):
    return gymnasium.make("rightofway/Racetrack-v0", **options).unwrapped


def run_lap(env, act):
    observation = env.reset(seed=0)[0]
    while not any((step := env.step(act(observation)))[2:4]):
        observation = step[0]
    return step[4]["metrics"]


def test_gymnasiums_checker_passes():
    check_env(make_env(render_mode="rgb_array", reward_function="no-zigzag"))


@pytest.mark.parametrize("turns", [1, -1])
def test_a_reward_function_gets_deepracers_params(tmp_path, turns):
    recorded_params, rows = [], build_circle(turns=turns)
    rows = np.insert(rows, 5, rows[5], 0)  # a zero-length segment, as in AWS's tracks
    env = make_env(
        track=save_track(tmp_path, rows),
        reward_function=lambda params: recorded_params.append(params) or 1,
    )
    metrics = run_lap(
        env, lambda observation: [0.16 * turns - 0.3 * observation[1] - observation[3], -0.5]
    )
    assert metrics["completed"] and recorded_params[-1]["progress"] == 100
    assert metrics["lap_s"] == pytest.approx(len(recorded_params) / 15, abs=1 / 15)
    for step, params in enumerate(recorded_params, 1):
        position = complex(params["x"], params["y"])
        assert params.keys() == DOCUMENTED_PARAMS and params["steps"] == step
        assert params["distance_from_center"] == pytest.approx(abs(abs(position) - 2), abs=0.005)
        assert params["is_reversed"] == (turns < 0)
        if params["distance_from_center"] > 0.005:
            assert params["is_left_of_center"] == ((abs(position) < 2) == (turns > 0))
        behind, ahead = (complex(*params["waypoints"][i]) for i in params["closest_waypoints"])
        assert turns * np.angle(behind / position) < 0.01 > turns * np.angle(position / ahead)
        assert (
            abs(np.angle(np.exp(1j * math.radians(params["heading"])) / (1j * turns * position)))
            < 0.3
        )
    assert recorded_params[-1]["track_length"] == pytest.approx(4 * math.pi, rel=1e-3)
    assert turns * recorded_params[-1]["steering_angle"] == pytest.approx(
        math.degrees(0.165 / 2), abs=0.5
    )


def test_a_car_is_off_track_when_all_wheels_are(tmp_path):
    recorded_params = []
    env = make_env(
        track=save_track(tmp_path, build_circle()),
        reward_function=lambda p: recorded_params.append(p) or 0,
    )
    assert not run_lap(env, lambda _: [0, -1])["completed"]
    assert [params["is_offtrack"] for params in recorded_params[-2:]] == [False, True]
    assert recorded_params[-1]["distance_from_center"] == pytest.approx(0.6, abs=0.03)
    assert (
        recorded_params[0]["all_wheels_on_track"] and not recorded_params[-2]["all_wheels_on_track"]
    )


def test_the_fastest_lap_of_a_narrow_ring_is_near_that_of_its_inside_line(tmp_path):
    radius_m = 2 - 0.11 - env.HALF_WIDTH_M
    speed = math.sqrt(env.CORNERING_M_S2 * radius_m)
    analytic_s = 2 * math.pi * radius_m / speed + speed / (2 * env.ACCEL_M_S2)
    lap_time_s = compute_min_lap_time_s(Track(save_track(tmp_path, build_circle(width_m=0.22))))
    assert 0.93 * analytic_s < lap_time_s < analytic_s  # it can finish faster on a wider arc


def test_race_learns_to_complete_laps_no_faster_than_the_optimum(tmp_path, capsys):
    track = save_track(tmp_path, build_circle())
    with pytest.raises(SystemExit, match="0"):
        main(["race", str(track), "--steps", "300000", "--out", str(tmp_path / "out"), "--json"])
    results = json.loads(capsys.readouterr().out)
    assert results["completed"] >= 0.95
    assert results["fastest_lap_s"] <= results["best_lap_s"] <= 1.3 * results["fastest_lap_s"]
    assert run_lap(make_env(track=track), load_racer(tmp_path / "out/policy.safetensors"))[
        "completed"
    ]
    with pytest.raises(SystemExit, match="earlier results"):
        main(["race", str(track), "--out", str(tmp_path / "out")])


@pytest.mark.parametrize(
    ("name", "length_m"), [("reInvent2019_track", 23.12), ("reinvent_base", 17.71)]
)
def test_aws_tracks_load(name, length_m):
    track = get_shared_file(f"tracks/{name}.npy")
    assert Track(track).length_m == pytest.approx(length_m, abs=0.01)
    assert run_lap(make_env(track=track), lambda observation: [2 * observation[14], -0.7])[
        "completed"
    ]


def test_the_papers_rewards():
    params = {"distance_from_center": 0.2, "track_width": 1, "steering_angle": -20, "speed": 2}
    params |= {"progress": 50, "all_wheels_on_track": True}
    assert [reward_function(params) for reward_function in PAPER_REWARDS.values()] == pytest.approx(
        [0.5, 0.4, 3.0]
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def reward_function(p):\n    return p['sped']", r"KeyError: 'sped', at step 1 .* line 2"),
        ("def reward_function(p): return float('nan')", "returned nan at step 1"),
        ("import statistics as s\ndef reward_function(p): s.mean([])", r"line 2 of .*mine\.py$"),
        ("def reward_function(): return 1", "takes 0 positional .* at step 1 of a lap$"),
        ("def reward_function(p): pass", "returned None"),
        ("def reward(p): return 1", "defines no reward_function"),
        ("def reward_function(p:", "SyntaxError"),
    ],
)
def test_a_reward_function_error_names_its_file(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=rf"mine\.py.*{message}"):
        run_lap(make_env(reward_function=tmp_path / "mine.py"), lambda _: [0, 0])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (build_circle()[:, :2], "a row of six numbers"),
        (build_circle()[:2], "2 waypoints"),
        (build_circle(turns=0.5), "not a closed track"),
        (build_circle(width_m=0), "its width is 0"),
        (build_circle()[:, [2, 3, 0, 1, 4, 5]], "does not run between its edges"),
        (build_circle() * 1000, "its length is"),
        (np.where(np.arange(121)[:, None] == 7, np.nan, build_circle()), "waypoint 7"),
        (np.array([None, 1]), "not a NumPy"),
    ],
)
def test_a_malformed_track_is_rejected(tmp_path, rows, message):
    with pytest.raises(InputError, match=rf"track\.npy: .*{message}"):
        Track(save_track(tmp_path, rows))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["f2", "f4", ">f8"])
def test_a_track_accepts_any_float_dtype(tmp_path, kind):
    track = Track(save_track(tmp_path, build_circle().astype(kind)))
    assert track.length_m == pytest.approx(4 * math.pi, rel=1e-3)


@settings(max_examples=200)
@given(st.integers(0, 400), st.binary(max_size=8), st.sampled_from([None, 0, 60, 200]))
def test_a_corrupt_file_loads_or_raises_input_error(tmp_path_factory, offset, replacement, end):
    np.save(stream := io.BytesIO(), build_circle())
    content, path = stream.getvalue(), tmp_path_factory.getbasetemp() / "damaged.npy"
    path.write_bytes((content[:offset] + replacement + content[offset + len(replacement) :])[:end])
    try:
        assert 3 <= Track(path).length_m <= 1000
    except InputError as error:
        assert str(error).startswith(str(path))
