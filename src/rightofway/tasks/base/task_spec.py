"""Task descriptions and training settings. The CLI imports this, so it must load fast."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.learn.settings import SETTINGS, EvolutionSettings, PooledPpoSettings
from rightofway.validation import MAX_INT64, format_choices

PLAN, LEARNED = "plan", "learned"  # kinds of controller that every task has
DEFAULT_INIT, RANDOM_INIT = "default", "random"  # starting weights


class MetricSpec(NamedTuple):
    """The display format of one metric."""

    metric: str  # its key in `EpisodeResult.metrics`
    label: str
    unit: str = ""
    format_spec: str = ".1f"
    aggregation: Literal["mean", "sum", "max"] = "mean"  # over seeds
    higher_is_better: bool = False

    @property
    def heading(self) -> str:
        return self.label[0].upper() + self.label[1:] + (f" ({self.unit})" if self.unit else "")


@dataclass(frozen=True, kw_only=True)
class ReportSpec:
    """How a task's results are presented.

    Attributes:
        title: The title of a study's report.
        primary_metric: The metric that the verdict states, and the first column of tables.
        cost_metric: The key and format of the objective in learning curves and the selection.
        columns: The other columns of tables.
        keep_plan_message: The verdict if the plan wins.
    """

    title: str
    primary_metric: MetricSpec
    cost_metric: MetricSpec
    columns: tuple[MetricSpec, ...] = ()
    keep_plan_message: str = "Nothing beat the network's own plan, so the plan is delivered."


@dataclass(frozen=True, kw_only=True)
class SelectionSpec:
    """The constants of validation and model selection.

    Attributes:
        validation_seed_count: Twin episodes in each validation of a controller.
        twin_weight: The number of SUMO runs that one validation counts as.
        min_gain: The fraction by which a controller must beat the plan.
        timing_baseline: A baseline that needs no tuning, used to time one episode.
        sumo_slowdown: The approximate ratio of SUMO's run time to the twin's.
        monitored_baselines: Baselines that depend on detectors, and so get a fallback.
    """

    validation_seed_count: int = 4
    twin_weight: float = 0.0
    min_gain: float = 0.0
    timing_baseline: str = PLAN
    sumo_slowdown: float = 60.0
    monitored_baselines: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ComparisonSpec:
    """Which controllers are compared, and under which configuration.

    Attributes:
        default_baselines: The baselines that `evaluate` runs if it is given no controllers.
        study_baselines: The baselines in every study's final evaluation.
        is_config_shared: Whether baselines take the config of a stored controller beside them.
        common_settings: Config fields that must be equal for two controllers to be comparable.
    """

    default_baselines: tuple[str, ...] = (PLAN,)
    study_baselines: tuple[str, ...] = (PLAN,)
    is_config_shared: bool = False
    common_settings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The description of a task. Its module must not import Numba, JAX or SUMO.

    Attributes:
        name: The value of `--task`, which is also stored in controller files and results.
        entry_point: `module:Class` of the `Task` subclass, which is imported on first use.
        config_class: A frozen dataclass of the task's settings. No other task may use their names.
        objective: The key of the metric that training and selection minimise.
        report: How its results are presented.
        selection: The constants of validation and model selection.
        comparison: Which controllers are compared.
        baseline_names: The kinds of its classical controllers, with the plan.
        bundled_controllers: The files of learned controllers that have a name.
        environments: The default scenario of each Gymnasium id, without `rightofway/`.
        engines: The valid values of `engine`.
        presets: The valid values of `preset`. An `observation` of the same name implies one,
            except `paper`.
        has_detection_priority: Whether its `supports_scenario` is tried before other tasks'.
    """

    name: str
    entry_point: str
    config_class: Any
    objective: str
    report: ReportSpec
    selection: SelectionSpec = SelectionSpec()
    comparison: ComparisonSpec = ComparisonSpec()
    baseline_names: tuple[str, ...] = (PLAN,)
    bundled_controllers: Mapping[str, Path] = field(default_factory=dict)
    environments: Mapping[str, str] = field(default_factory=dict)
    engines: tuple[str, ...] = ("twin", "sumo")
    presets: tuple[str, ...] = ()
    has_detection_priority: bool = False

    @property
    def controller_names(self) -> tuple[str, ...]:
        return *self.baseline_names, *self.bundled_controllers


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """How a policy is learned."""

    seed: Annotated[int, Meta(ge=0, le=MAX_INT64)] = 0
    """Seed of the training."""
    algo: Literal["es", "q", "dqn", "ddqn", "ppo", "sac"] | None = None
    """The learning algorithm. By default, the task's own trainer and default policy."""
    engine: Literal["twin", "sumo", "carla"] = "twin"
    """The simulator to train in."""
    init: str = DEFAULT_INIT
    """Starting weights: default, random, pretrained, or a controller file to fine-tune."""
    exact_demand: bool = False
    """Train on the scenario's own trips, with no demand variation. The policy may overfit."""
    portable: bool = False
    """Learn only weights that all agents share, so that the controller runs on any network."""
    observation: str | None = None
    """The observation of a neural or tabular learner. The choices depend on the task."""
    reward: str | None = None
    """The reward of a neural or tabular learner. The choices depend on the task."""
    decision_s: float | None = None
    """The decision interval of a neural or tabular learner, in seconds."""
    wait_for_green: bool = False
    """Count the decision interval from the end of a stage transition. For one signal only."""
    worlds: Annotated[int, Meta(ge=1, le=MAX_INT64)] | None = None
    """Parallel simulations. By default enough for 64 agents, or one per core in SUMO."""
    learner: dict[str, Any] = field(default_factory=dict)
    """The learner's own settings, as in --algo ppo --learner.learning_rate 0.001."""

    @property
    def learner_name(self) -> str:
        return self.algo or "es"

    @property
    def is_default_policy(self) -> bool:
        """Whether the task's compiled policy is trained, and not a network in JAX."""
        return self.learner_name == "es" and "network" not in self.learner

    @property
    def es_only_settings(self) -> list[str]:
        """The keys of `learner` that the evolution strategy has and the default PPO lacks."""
        return [name for name in ("pairs", "noise", "momentum") if name in self.learner]

    @property
    def configures_default_ppo(self) -> bool:
        """Whether `learner` is for the default PPO, which the task may still replace."""
        return self.is_default_policy and not self.algo and not self.es_only_settings

    def get_learner_settings(self) -> Any:
        """Return `learner`, validated, as an instance of the selected learner's settings class."""
        settings_class: Any
        if self.configures_default_ppo:
            settings_class = PooledPpoSettings
            owner = "the default PPO, which applies unless algo is given"
        else:
            settings_class = (
                EvolutionSettings if self.is_default_policy else SETTINGS[self.learner_name]
            )
            selector = (self.es_only_settings or ["network"])[0]
            owner = self.algo or f"es, which learner.{selector} selects unless algo is given"
        reject_unknown_settings(
            self.learner, [field_info.name for field_info in fields(settings_class)], f" of {owner}"
        )
        return settings_class(**self.learner)

    def get_learner_table(self) -> dict[str, Any]:
        """Return `learner` with its defaults, except the default PPO's: they vary by scenario."""
        if self.configures_default_ppo:
            return dict(self.learner)
        return asdict(self.get_learner_settings())


def reject_unknown_settings(names: Iterable[str], valid_names: list[str], owner: str) -> None:
    for name in names:
        if name not in valid_names:
            raise InputError(
                f"{name} is not a setting{owner}; the settings are {', '.join(valid_names)}"
            )


def reject_unknown_options(names: Iterable[str], valid_names: list[str]) -> None:
    for name in set(names) - set(valid_names):
        raise InputError(f"{name} is not an option; this task's own are {', '.join(valid_names)}")


def check_one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in (valid_values := list(choices)):
        raise InputError(f"{name} is {value!r}; it must be {format_choices(valid_values)}")


def split_options(
    settings_class: Any, options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `options` that are fields of `settings_class`, and the others.

    A list of ids becomes a comma-separated string.
    """
    matching = {
        field_info.name: options[field_info.name]
        for field_info in fields(settings_class)
        if field_info.name in options
    }
    for name, value in matching.items():
        if isinstance(value, Iterable) and not isinstance(value, str):
            matching[name] = ",".join(map(str, value))
    return matching, {name: value for name, value in options.items() if name not in matching}
