"""Users' files hold these keys. A key may be added; renaming or removing one needs a migration."""

import re
import tomllib
from typing import NamedTuple

import numpy as np
import pytest
from toy_envs import LongestQueueEnv, WindyGridEnv, create_learner

from rightofway.assurance.monitor import SWITCH_SCHEMA
from rightofway.learn.frozen_policy import create_table_policy
from rightofway.scenario.builders.counts.fit import GEH_SCHEMA
from rightofway.storage.schema import Schema
from rightofway.studies.config import Settings
from rightofway.studies.falsification import CASE_SCHEMA
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.base.faults import FAULT_SCHEMA
from rightofway.tasks.base.report_sections import TABLE_SCHEMA
from rightofway.tasks.driving.runtime.baselines import DRIVER_PARAMS_SCHEMA
from rightofway.tasks.ramps.baselines.metanet import METANET_PARAMS, SEGMENT
from rightofway.tasks.ramps.runtime import state as ramp_state
from rightofway.tasks.registry import get_task_class
from rightofway.tasks.signals.runtime.controller import MONITOR_SCHEMA
from rightofway.tasks.vehicles import state as fleet_state

CONFIG_KEYS = {
    "signals": "signals sensing camera_range_m connected_share no_priority",
    "ramps": "meters min_rate_veh_h max_rate_veh_h min_red_s max_queue_veh coordination "
    "speed_limits",
    "vehicles": "share vehicle_type",
    "driving": "trips shortest_trip_m origin target controls image_px imitation_share "
    "no_brake_guard pre_emption signal_controller host port traffic_manager_port",
}
ENV_CONFIG_KEYS = {
    "signals": "observation decision_s wait_for_green",
    "ramps": "observation actions reward decision_s",
    "vehicles": "observation actions reward decision_s exploration episode_s",
    "driving": "observation controls image_px",
}
STUDY_KEYS = (
    "seconds scale task minutes steps no_fallback cases seed algo engine init exact_demand "
    "portable observation reward decision_s wait_for_green worlds learner"
)
GRADIENT_KEYS = "network hidden convolutions learning_rate anneal max_gradient discount batch"
REPLAY_KEYS = f"{GRADIENT_KEYS} replay warmup_steps updates_per_step return_steps"
EPSILON_KEYS = "epsilon_start epsilon_end epsilon_share"
LEARNER_KEYS = {
    "q": f"learning_rate discount {EPSILON_KEYS}",
    "dqn": f"{REPLAY_KEYS} target_network target_updates loss {EPSILON_KEYS}",
    "sac": f"{REPLAY_KEYS} target_rate temperature temperature_rate entropy_share "
    "entropy_per_action",
    "ppo": f"{GRADIENT_KEYS} rollout_steps epochs gae_lambda clip entropy_bonus",
    "es": "pairs noise learning_rate momentum",
}
LEARNER_STATE_KEYS = {
    "q": "values",
    "dqn": "weights target moments/count moments/mu moments/nu",
    "ppo": "weights/critic weights/policy scale/mean scale/rollouts scale/variance moments/count "
    "moments/mu/critic moments/mu/policy moments/nu/critic moments/nu/policy",
    "sac": "policy critics/0 critics/1 targets/0 targets/1 head_start log_temperature "
    "policy_moments/count policy_moments/mu policy_moments/nu critic_moments/count "
    "critic_moments/mu/0 critic_moments/mu/1 critic_moments/nu/0 critic_moments/nu/1",
    "es": "origin change velocity",
}
RECORD_KEYS = {
    "deadline_s lookahead spillback": MONITOR_SCHEMA.fields_by_key,
    "time_s area to reason": SWITCH_SCHEMA.fields_by_key,
    "kind signal time_s detail": FAULT_SCHEMA.fields_by_key,
    "name title note labels figures rows losers": TABLE_SCHEMA.fields_by_key,
    "kind level begin_s end_s entries factor others closed_lane outage": CASE_SCHEMA.fields_by_key,
    "junction movement from_edge to_edge counted_veh_h routed_veh_h simulated_veh_h geh": (
        GEH_SCHEMA.fields_by_key
    ),
    "cruise_m_s cornering_m_s2 slowing_m_s2 straddle widest_m apex_m2 look_m look_s short_m "
    "response_s braking_m_s2 headway_s standoff_m clearance_m passing_per_s foresight_s swerve_s "
    "swing_m2": DRIVER_PARAMS_SCHEMA.fields_by_key,
    # These kernel records are filled by name from a controller's metadata.
    "gain_m_s keep_right_m_s cruise_m_s catch_m_s far_m memory_s": (
        fleet_state.BASELINE_PARAMS.names
    ),
    "target gain proportional period_s queue_share start_share rate_veh_h recruit_share kind": (
        ramp_state.BASELINE_PARAMS.names
    ),
    "free_km_h critical jam exponent relaxation_s anticipation softening merging": (
        METANET_PARAMS.names
    ),
    "length_km lanes keeps ramp_veh_h meter first_cell end_cell end_stretch": SEGMENT.names,
}


def assert_keys(stored, expected):
    assert set(stored) == set(expected.split())


@pytest.mark.parametrize("task", CONFIG_KEYS)
def test_controller_file_keys(task):
    controller_class = get_task_class(task).controller_class
    policy = create_table_policy(np.zeros((2, 2)), (2,))
    agent = ExternalPolicy(policy, controller_class.env_config_schema.decode({}))
    controller = controller_class("learned", agent=agent, fallback=controller_class("plan"))
    header, tensors = controller.with_parameters({"weights": np.zeros(1)}).serialize()
    metadata_keys = "rules_version monitoring action_stages" if task == "signals" else "facts"
    assert_keys(header, f"kind setup actor wiring fallback {metadata_keys}")
    assert_keys(header["setup"], CONFIG_KEYS[task])
    assert_keys(header["wiring"], ENV_CONFIG_KEYS[task])
    assert_keys(tensors, f"actor/values {'' if task == 'signals' else 'parameters/'}weights")


@pytest.mark.parametrize("task", CONFIG_KEYS)
def test_study_setting_keys(task):
    assert_keys(Settings(task=task).as_dict(), f"{STUDY_KEYS} {CONFIG_KEYS[task]}")


@pytest.mark.parametrize("algo", LEARNER_KEYS)
def test_learner_setting_keys(algo):
    config = tomllib.loads(Settings(task="signals", algo=algo).as_toml())
    assert_keys(config["learner"], LEARNER_KEYS[algo])


@pytest.mark.parametrize("algo", LEARNER_STATE_KEYS)
def test_learner_checkpoint_keys(algo):
    learner = create_learner(algo, WindyGridEnv() if algo == "q" else LongestQueueEnv(3), 0)
    keys = {re.sub(r"/\w+\.(weight|bias)$", "", key) for key in learner.state_dict()}
    assert_keys(keys, f"steps generator {LEARNER_STATE_KEYS[algo]}")


@pytest.mark.parametrize("expected", RECORD_KEYS)
def test_record_keys(expected):
    assert_keys(RECORD_KEYS[expected], expected)


def test_renamed_field_must_keep_its_key():
    class Timing(NamedTuple):
        timeout_s: float

    with pytest.raises(TypeError, match="deadline_s, timeout_s"):
        Schema(Timing, "deadline_s")
    schema = Schema(Timing, deadline_s="timeout_s")
    assert schema.encode(Timing(2.0)) == {"deadline_s": 2.0}
    assert schema.decode({"deadline_s": 2.0}) == Timing(2.0)
