"""Creates a learner by name, after checking that it supports the environment's spaces."""

import math
from collections.abc import Callable
from typing import Any

from rightofway.errors import InputError
from rightofway.learn.base import Spaces
from rightofway.learn.common import networks, replay_buffer
from rightofway.learn.common.env_adapter import AnyVectorEnv, EnvAdapter
from rightofway.learn.dqn import Dqn
from rightofway.learn.es import Es
from rightofway.learn.frozen_policy import FrozenPolicy
from rightofway.learn.learner_protocol import Learner
from rightofway.learn.ppo import Ppo
from rightofway.learn.q_learning import MAX_TABLE_SIZE, QLearning
from rightofway.learn.sac import Sac
from rightofway.learn.settings import (
    SETTINGS,
    LearnerSettings,
    NetworkSettings,
    QSettings,
    ReplaySettings,
)
from rightofway.validation import format_choices

_LEARNERS: dict[str, Callable[[EnvAdapter, Any, int, FrozenPolicy | None], Learner]] = {
    "q": QLearning,
    "dqn": Dqn,
    "ddqn": Dqn,
    "ppo": Ppo,
    "sac": Sac,
    "es": Es,
}
_CONTINUOUS_ALGOS = "ppo", "sac", "es"
_NEURAL_ALGOS = "dqn", "ddqn", *_CONTINUOUS_ALGOS


def make_learner(
    algo: str,
    env: AnyVectorEnv,
    settings: LearnerSettings,
    seed: int,
    start: FrozenPolicy | None = None,
) -> Learner:
    """Create a learner whose one policy acts in every sub-environment of `env`.

    Args:
        algo: 'q', 'dqn', 'ddqn', 'ppo', 'sac' or 'es'.
        env: A Gymnasium vector environment in any autoreset mode, with Box, Discrete or
            MultiDiscrete observations and Discrete or bounded Box actions. `info["action_mask"]`
            is used if present. The learner resets and steps it; the caller closes it.
        settings: An instance of the settings class of `algo`.
        seed: Determines the initial weights, the exploration and the episodes.
        start: A policy to fine-tune, instead of random initial weights.

    Returns:
        The learner, with no steps taken.

    Raises:
        InputError: `algo`, `settings` or `start` is incompatible with the spaces of `env`.
    """
    adapter = EnvAdapter(env)
    check_compatibility(algo, settings, adapter.spaces)
    if start:
        _check_start(algo, settings, adapter.spaces, start)
    return _LEARNERS[algo](adapter, settings, seed, start)


def check_compatibility(algo: str, settings: LearnerSettings, spaces: Spaces) -> None:
    """Raise `InputError` unless `algo`, with `settings`, supports `spaces`."""
    if algo not in SETTINGS:
        raise InputError(f"algo is {algo!r}: it must be {format_choices(list(SETTINGS))}")
    if type(settings) is not SETTINGS[algo]:
        raise InputError(f"{algo} takes {SETTINGS[algo].__name__}, not {type(settings).__name__}")
    if spaces.continuous and algo not in _CONTINUOUS_ALGOS:
        raise InputError(
            f"algo is {algo!r}: for continuous actions it must be "
            f"{format_choices(_CONTINUOUS_ALGOS)}"
        )
    if isinstance(settings, QSettings):
        _check_table(spaces)
    else:
        _check_network(settings, spaces)
    if isinstance(
        settings, ReplaySettings
    ) and settings.replay > replay_buffer.compute_max_capacity(spaces):
        raise InputError(
            f"replay is {settings.replay}: with observations of shape {list(spaces.observation)} "
            f"it must be at most {replay_buffer.compute_max_capacity(spaces)}, which fill "
            f"{replay_buffer.get_max_bytes(spaces) // 2**30} GiB"
        )


def _check_table(spaces: Spaces) -> None:
    if spaces.levels is None or len(spaces.levels) != math.prod(spaces.observation):
        raise InputError(
            "algo is 'q', which needs an observation of integers, each with a known bound: "
            f"for this one it must be {format_choices(_NEURAL_ALGOS)}"
        )
    table_size = math.prod(map(int, spaces.levels)) * int(spaces.actions)
    if table_size > MAX_TABLE_SIZE:
        raise InputError(
            f"algo is 'q', whose table holds at most {MAX_TABLE_SIZE:,} values, and this "
            f"observation needs about 10^{math.log10(table_size):.1f}: it must be "
            f"{format_choices(_NEURAL_ALGOS)}"
        )


def _check_network(settings: NetworkSettings, spaces: Spaces) -> None:
    shape, supported = spaces.observation, ["mlp"]
    if len(shape) == 3:
        supported.append("cnn")
    if len(shape) == 2 and shape[0] == spaces.actions and not spaces.continuous:
        supported.append("scorer")
    if settings.network not in supported:
        raise InputError(
            f"network is {settings.network!r}: for {_describe_spaces(spaces)} it must be "
            f"{format_choices(supported)}"
        )


def _check_start(algo: str, settings: LearnerSettings, spaces: Spaces, start: FrozenPolicy) -> None:
    if not start.supports_spaces(spaces):
        raise InputError(
            f"the policy to start from does not fit {_describe_spaces(spaces)}: "
            f"its metadata is {start.metadata}"
        )
    if start.is_table != isinstance(settings, QSettings):
        choices = format_choices(["q"] if start.is_table else _NEURAL_ALGOS)
        raise InputError(f"algo is {algo!r}: to start from this policy it must be {choices}")
    if isinstance(settings, QSettings):
        return
    expected = networks.create_policy_network(settings, spaces)
    fields = {"network": "kind", "hidden": "hidden", "convolutions": "convolutions"}
    for name, field in fields.items():
        if getattr(expected, field) != getattr(start.network, field):
            raise InputError(
                f"{name} is {getattr(settings, name)!r}: to start from this policy it must be "
                f"{start.metadata[name]!r}"
            )


def _describe_spaces(spaces: Spaces) -> str:
    kind = "continuous" if spaces.continuous else "discrete"
    return f"observations of shape {list(spaces.observation)} and {spaces.actions} {kind} actions"
