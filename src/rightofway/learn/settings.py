"""The settings of each learner. The CLI imports this module, so it must not import JAX.

The defaults suit one junction, trained from random weights by 64 agents in under a minute.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.validation import Share, Validated

NetworkKind = Literal["mlp", "cnn", "scorer"]
Loss = Literal["huber", "squared"]

MAX_LAYERS = 16
MAX_WIDTH = 4096

LearningRate = Annotated[float, Meta(ge=1e-8, le=1)]
Width = Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
LayerWidths = Annotated[tuple[Width, ...], Meta(max_length=MAX_LAYERS)]
Convolutions = Annotated[
    tuple[tuple[Width, Width, Width], ...], Meta(min_length=1, max_length=MAX_LAYERS)
]


@dataclass(frozen=True, kw_only=True)
class QSettings(Validated):
    """Tabular Q-learning."""

    learning_rate: LearningRate = 0.1
    """Step size of a value towards its target, 1e-8 to 1."""
    discount: Share = 0.95
    """Discount factor per step, 0 to 1."""
    epsilon_start: Share = 1.0
    """Initial probability of a random action, 0 to 1."""
    epsilon_end: Share = 0.02
    """Final probability of a random action, 0 to 1."""
    epsilon_share: Share = 0.5
    """Fraction of the run over which that probability decays, 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Validated):
    """Settings of every learner that has a network."""

    network: NetworkKind = "scorer"
    """'mlp', 'cnn' for images, or 'scorer' for one row of features per action."""
    hidden: LayerWidths = (32, 32)
    """Widths of up to 16 dense ReLU layers, each 1 to 4096. The scorer needs at least two."""
    convolutions: Convolutions = ((16, 5, 2), (32, 3, 2))
    """Channels, kernel size and stride of each of the cnn's convolutions."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network == "scorer" and len(self.hidden) < 2:
            raise InputError(
                f"hidden is {self.hidden!r}: for the scorer it must be 2 or more widths"
            )


@dataclass(frozen=True, kw_only=True)
class GradientSettings(NetworkSettings):
    """Settings of every gradient-based learner."""

    learning_rate: LearningRate = 0.004
    """Initial Adam step size, 1e-8 to 1."""
    anneal: Share = 0.9
    """Fraction by which the learning rate decays over the run, 0 to 1."""
    max_gradient: Annotated[float, Meta(ge=0, le=10**6)] = 10.0
    """Global norm at which the gradient is clipped, up to 1e6, or 0 for no limit."""
    discount: Share = 0.9
    """Discount factor per step, 0 to 1."""
    batch: Annotated[int, Meta(ge=1, le=65_536)] = 64
    """Agent steps in one update, 1 to 65536."""


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(GradientSettings):
    """Settings of every learner that has a replay buffer."""

    replay: Annotated[int, Meta(ge=1, le=10**8)] = 30_000
    """Capacity of the replay buffer in agent steps, 1 to 100000000."""
    warmup_steps: Annotated[int, Meta(ge=0, le=10**8)] = 2000
    """Agent steps taken before the first update, 0 to 100000000."""
    updates_per_step: Annotated[float, Meta(ge=0.0001, le=1000)] = 0.06
    """Updates for each agent step, 0.0001 to 1000."""
    return_steps: Annotated[int, Meta(ge=1, le=100)] = 5
    """Length of the n-step return in a target, 1 to 100."""


@dataclass(frozen=True, kw_only=True)
class DqnSettings(ReplaySettings):
    """Deep Q-learning."""

    target_network: bool = True
    """Compute targets with a periodically synchronised copy of the network."""
    target_updates: Annotated[int, Meta(ge=1, le=10**6)] = 100
    """Updates between synchronisations of the target network, 1 to 1000000."""
    loss: Loss = "huber"
    """'squared', or 'huber', which is linear in errors beyond 1."""
    epsilon_start: Share = 1.0
    """Initial probability of a random action, 0 to 1."""
    epsilon_end: Share = 0.02
    """Final probability of a random action, 0 to 1."""
    epsilon_share: Share = 0.1
    """Fraction of the run over which that probability decays, 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class DoubleDqnSettings(DqnSettings):
    """Double DQN: the network selects the next action, and the target network evaluates it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.target_network:
            raise InputError("target_network is False: it must be True for ddqn, or else use dqn")


@dataclass(frozen=True, kw_only=True)
class SacSettings(ReplaySettings):
    """Soft actor-critic."""

    updates_per_step: Annotated[float, Meta(ge=0.0001, le=1000)] = 0.04
    """Updates for each agent step, 0.0001 to 1000."""
    target_rate: Annotated[float, Meta(ge=1e-6, le=1)] = 0.02
    """Polyak averaging rate of the target critics per update, 1e-6 to 1."""
    temperature: Annotated[float, Meta(ge=1e-6, le=1000)] = 0.1
    """Initial entropy coefficient, in reward per nat, 1e-6 to 1000."""
    temperature_rate: Share = 0.005
    """Step size of the log temperature, up to 1, or 0 for a constant temperature."""
    entropy_share: Share = 0.2
    """Discrete actions: the target entropy, as a fraction of the maximum, 0 to 1."""
    entropy_per_action: Annotated[float, Meta(ge=-4, le=0.6)] = -1.0
    """Continuous actions: the target entropy, in nats per dimension, -4 to 0.6."""


@dataclass(frozen=True, kw_only=True)
class PpoSettings(GradientSettings):
    """Proximal policy optimisation."""

    learning_rate: LearningRate = 0.002
    """Initial Adam step size, 1e-8 to 1."""
    max_gradient: Annotated[float, Meta(ge=0, le=10**6)] = 1.0
    """Global norm at which the gradient is clipped, up to 1e6, or 0 for no limit."""
    discount: Share = 0.95
    """Discount factor per step, 0 to 1."""
    batch: Annotated[int, Meta(ge=1, le=65_536)] = 256
    """Agent steps in one update, 1 to 65536."""
    rollout_steps: Annotated[int, Meta(ge=1, le=100_000)] = 32
    """Steps of each agent in one rollout, 1 to 100000."""
    epochs: Annotated[int, Meta(ge=1, le=100)] = 4
    """Passes over each rollout, 1 to 100."""
    gae_lambda: Share = 0.9
    """Lambda of generalised advantage estimation, 0 to 1."""
    clip: Annotated[float, Meta(ge=0.001, le=1)] = 0.2
    """Clipping range of the probability ratio, 0.001 to 1."""
    entropy_bonus: Annotated[float, Meta(ge=0, le=10)] = 0.01
    """Weight of the policy's entropy in the loss, 0 to 10."""


@dataclass(frozen=True, kw_only=True)
class EsSettings(NetworkSettings):
    """An evolution strategy, with one trial in each simulation."""

    hidden: LayerWidths = (16, 16)
    """Widths of up to 16 dense ReLU layers, each 1 to 4096. The scorer needs at least two."""
    learning_rate: Annotated[float, Meta(ge=1e-8, le=10)] = 0.3
    """Step size, on the scale of `noise`, 1e-8 to 10. It decays to a tenth by the end."""
    noise: Annotated[float, Meta(ge=1e-6, le=10)] = 0.6
    """Standard deviation of the trials' weights, relative to a new layer's, 1e-6 to 10."""
    momentum: Annotated[float, Meta(ge=0, le=0.999)] = 0.5
    """Momentum coefficient of the update, 0 to 0.999."""
    trial_steps: Annotated[int, Meta(ge=1, le=10**6)] = 100
    """Steps in a trial, unless its episode ends sooner, 1 to 1000000."""


@dataclass(frozen=True, kw_only=True)
class EvolutionSettings(Validated):
    """The evolution strategy as it trains a task's default policy."""

    pairs: Annotated[int, Meta(ge=1, le=100_000)] = 8
    """Pairs of trials in a generation, with opposite noise on the same episode, 1 to 100000."""
    noise: Annotated[float, Meta(ge=1e-6, le=10)] = 0.3
    """Standard deviation of the trials' parameters, 1e-6 to 10."""
    learning_rate: Annotated[float, Meta(ge=1e-8, le=10)] = 0.05
    """Step size, 1e-8 to 10. It decays to a tenth by the end."""
    momentum: Annotated[float, Meta(ge=0, le=0.999)] = 0.8
    """Momentum coefficient of the update, 0 to 0.999."""


@dataclass(frozen=True, kw_only=True)
class PooledPpoSettings(Validated):
    """PPO as it trains the default signal policy. Congested networks have other defaults."""

    learning_rate: Annotated[float, Meta(ge=1e-8, le=10)] = 0.01
    """The policy's initial Adam step size, 1e-8 to 10."""
    critic_learning_rate: LearningRate = 0.01
    """The critic's initial Adam step size, 1e-8 to 1."""
    anneal: Share = 1.0
    """Fraction by which both rates decay over the run, 0 to 1. They keep at least 3%."""
    lr_decay_start: Annotated[int, Meta(ge=1, le=10**9)] = 100
    """Iteration after which the policy's rate also decays as 1/sqrt(iteration), 1 to 1e9."""
    max_gradient: Annotated[float, Meta(ge=0, le=10**6)] = 1.0
    """Global norm at which the policy's gradient is clipped, up to 1e6, or 0 for no limit."""
    discount: Annotated[float, Meta(ge=0.01, le=0.999)] = 0.97
    """Discount factor per second, 0.01 to 0.999."""
    gae_lambda: Share = 0.88
    """Lambda of generalised advantage estimation per second, 0 to 1."""
    clip: Annotated[float, Meta(ge=0.001, le=1)] = 0.2
    """Clipping range of the probability ratio, 0.001 to 1."""
    entropy_bonus: Annotated[float, Meta(ge=0, le=10)] = 0.3
    """Initial weight of the policy's entropy in the loss, 0 to 10. It decays by `anneal`."""
    temperature: Annotated[float, Meta(ge=0.01, le=100)] = 2.0
    """Softmax temperature of the exploring policy, 0.01 to 100."""
    batch: Annotated[int, Meta(ge=16, le=65_536)] = 256
    """Decisions in one update of the policy, 16 to 65536."""


LearnerSettings = QSettings | DqnSettings | PpoSettings | SacSettings | EsSettings

SETTINGS: dict[str, type[LearnerSettings]] = {
    "q": QSettings,
    "dqn": DqnSettings,
    "ddqn": DoubleDqnSettings,
    "ppo": PpoSettings,
    "sac": SacSettings,
    "es": EsSettings,
}
