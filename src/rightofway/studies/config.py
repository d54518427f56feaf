"""The settings of a run. The command line imports this, so it imports no Numba, JAX or SUMO."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import tomli_w
from msgspec import Meta

from rightofway.errors import InputError
from rightofway.tasks.base.task_spec import TrainingConfig, reject_unknown_settings, split_options
from rightofway.tasks.registry import TASK_SPECS, TaskConfigs, filter_task_settings
from rightofway.validation import MAX_INT64, validate_value

MAX_MINUTES = 7 * 24 * 60
# Settings that the default policies ignore, with the values that stored runs may hold.
_NETWORK_ONLY_SETTINGS = {
    "observation": None,
    "reward": "delay",
    "decision_s": 3,
    "wait_for_green": False,
    "worlds": None,
}
_CASE_SENSITIVE_SETTINGS = {"init", "cases"} | {
    field.name for field in fields(TaskConfigs) if str in (field.type, *get_args(field.type))
}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(TASK_SPECS)]


@dataclass(frozen=True, kw_only=True)
class ScenarioSettings:
    seconds: float | None = None
    """Simulate only this many seconds of the scenario."""
    scale: float = 1.0
    """Factor by which to multiply the demand."""
    task: TaskName | None = None
    """What to control. By default it is detected from the scenario."""


@dataclass(frozen=True, kw_only=True)
class Settings(ScenarioSettings, TrainingConfig, TaskConfigs):
    minutes: Annotated[float, Meta(gt=0, le=MAX_MINUTES)] = 2.0
    """Wall time for training and selection together."""
    steps: Annotated[int, Meta(ge=1, le=MAX_INT64)] | None = None
    """Steps to train for, in place of --minutes. A run is then reproducible from its seed."""
    no_fallback: bool = False
    """Deliver the learned policy with no monitor, unless the audit or the verdict rejects it."""
    cases: str | None = None
    """Output directory of a falsify run, whose cases are mixed into the training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_default_policy:
            for name, stored_default in _NETWORK_ONLY_SETTINGS.items():
                if getattr(self, name) not in (None, stored_default):
                    raise InputError(
                        f"{name} is set, but the default policy does not use it; "
                        "choose another algo, or set learner.network"
                    )
        if self.cases and (self.exact_demand or self.engine == "sumo"):
            raise InputError("cases is set, which requires engine 'twin' and exact_demand false")
        self.get_learner_settings()

    @property
    def task_config(self) -> Any:
        """The settings of `task`, as an instance of its config class."""
        config_class = TASK_SPECS[str(self.task)].config_class
        return config_class(**split_options(config_class, self.as_dict())[0])

    def as_dict(self) -> dict[str, Any]:
        values = dict(vars(self))
        return filter_task_settings(self.task, values) if self.task else values

    def as_toml(self) -> str:
        """Return every setting, with the learner's defaults, as TOML that reproduces the run."""
        values = self.as_dict() | {"learner": self.get_learner_table()}
        return tomli_w.dumps({name: value for name, value in values.items() if value is not None})


def read_settings(
    config: str | Path | None = None,
    get_defaults: Callable[[str], dict[str, Any]] | None = None,
    **overrides: Any,
) -> Settings:
    """Merge `get_defaults(algo)`, the TOML file `config` and `overrides`. Later ones win."""
    from rightofway.storage.migrations import migrate_run_config  # NumPy is slow to import

    file_values = migrate_run_config(_read_toml(config))
    algo = _merge_settings(file_values, overrides).get("algo", "")
    values = _merge_settings(get_defaults(algo) if get_defaults else {}, file_values)
    if config is not None:
        try:
            Settings(
                **_merge_settings(
                    values,
                    {name: overrides[name] for name in overrides.keys() & {"algo", "learner"}},
                )
            )
        except InputError as error:
            raise InputError(f"{config}: {error}") from None
    return Settings(**_merge_settings(values, overrides))


def read_scenario_settings(config: str | Path | None = None, **overrides: Any) -> ScenarioSettings:
    """Return the settings that are needed to load the scenario and detect its task."""
    values = _merge_settings(_read_toml(config), overrides)
    scenario_values = split_options(ScenarioSettings, values)[0]
    try:
        return Settings(**scenario_values)
    except InputError as error:
        raise InputError(
            f"{config}: {error}" if scenario_values.keys() - overrides else str(error)
        ) from None


def _read_toml(config: str | Path | None) -> dict[str, Any]:
    try:
        return (
            _merge_settings({}, tomllib.loads(Path(config).read_text("utf-8-sig")))
            if config
            else {}
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{config}: {getattr(error, 'strerror', error)}") from None


def _merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    reject_unknown_settings(overrides, [field.name for field in fields(Settings)], "")
    overrides = {
        name: value for name, value in overrides.items() if (name, value) != ("algo", None)
    }
    validate_value("learner", overrides.get("learner", {}), dict)
    learner = base.get("learner", {}) | _normalize_case(overrides.get("learner", {}))
    merged = (
        base
        | _normalize_case(overrides | split_options(TaskConfigs, overrides)[0])
        | {"learner": learner}
    )
    if overrides.get("cases") and "exact_demand" not in overrides:
        merged.pop("exact_demand", None)
    if (
        "minutes" in overrides and "steps" not in overrides
    ):  # an overriding time budget replaces steps
        merged.pop("steps", None)
    return merged


def _normalize_case(values: dict[str, Any]) -> dict[str, Any]:
    """Convert strings to lower case, except paths and ids, so that DQN means dqn."""
    return {
        name: str(value)
        if isinstance(value, Path)
        else value.lower()
        if isinstance(value, str) and name not in _CASE_SENSITIVE_SETTINGS
        else value
        for name, value in values.items()
    }
