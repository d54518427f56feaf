"""The base class of every task's controller, and its serialization."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from rightofway.assurance.watchdog import wrap_with_checks
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import Spaces
from rightofway.storage import formats
from rightofway.storage.schema import Schema
from rightofway.tasks.base.task_spec import LEARNED, TaskSpec

type Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class ExternalPolicy:
    """A policy outside the kernels. `act` maps [agent, ...] observations and masks to actions."""

    act: Callable[[Array, Array], Any] | None  # None if an environment's user acts
    env_config: Any  # the options of the environment that it was trained in
    timeout_s: float = 1.0  # for each call, if there is a fallback


@dataclass(frozen=True)
class Controller:
    """An immutable description of how a task is controlled, which can be saved and pickled.

    A subclass sets the class variables and a default `config`, and overrides
    `get_parameter_shapes` if it has parameters.

    Attributes:
        spec: The task's description.
        config_schema: The stored keys of `config`.
        env_config_schema: The stored keys of `agent.env_config`, if the task has agents.
        tunable_kinds: The baselines that must be tuned to a scenario.
        tuning_key: The key in `metadata` that a tuned baseline has.
        kind: "learned", or one of `spec.baseline_names`.
        parameters: The learned or tuned arrays, by name.
        metadata: Other learned or tuned values, serializable as JSON.
        agent: The policy of a learned controller that does not use the task's compiled policy.
        config: An instance of `spec.config_class`.
        fallback: The baseline that the monitor switches to. With None there is no monitor.
        source: The file that it was read from, for error messages.
    """

    spec: ClassVar[TaskSpec]
    config_schema: ClassVar[Schema[Any]]
    env_config_schema: ClassVar[Schema[Any]]
    tunable_kinds: ClassVar[tuple[str, ...]] = ()
    tuning_key: ClassVar[str] = "law"

    kind: str
    parameters: dict[str, Array] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    agent: ExternalPolicy | None = None
    config: Any = None
    fallback: Self | None = None
    source: str = "controller"

    @property
    def task(self) -> str:
        return self.spec.name

    @property
    def has_compiled_policy(self) -> bool:
        return self.kind == LEARNED and not self.agent

    def get_parameter_shapes(self) -> Shapes:
        """Return the name and shape of every parameter that its kind and metadata require.

        Kernels do not check bounds, so `deserialize` rejects any other parameters.
        """
        return {}

    def with_parameters(self, parameters: dict[str, Array]) -> Self:
        """Return a copy with `parameters` added, replacing any of the same name."""
        return replace(self, parameters=self.parameters | parameters)

    def with_metadata(self, metadata: dict[str, Any]) -> Self:
        """Return a copy with `metadata` added, replacing any of the same key."""
        return replace(self, metadata=self.metadata | metadata)

    def wrap_with_timeout(self, spaces: Spaces) -> Callable[[Array, Array], Any]:
        """Return `agent.act` with [agent, action] output, under a watchdog if there is a fallback.

        Raises:
            InputError: The policy does not support `spaces`.
        """
        assert self.agent and self.agent.act
        act = self.agent.act
        if not getattr(act, "supports_spaces", bool)(spaces):
            raise InputError(f"{self.source}: its policy is for a network of another size")
        action_shape = (spaces.actions if spaces.continuous else 1,)
        return wrap_with_checks(act, action_shape, self.agent.timeout_s if self.fallback else None)

    @property
    def needs_tuning(self) -> bool:
        baseline = self.fallback or self
        return baseline.kind in self.tunable_kinds and self.tuning_key not in baseline.metadata

    def tune_baseline(self, tune: Callable[[str], Self]) -> Self:
        """Return a copy in which an untuned baseline, itself or its fallback, is `tune(kind)`."""
        if not self.needs_tuning:
            return self
        if self.fallback:
            return replace(self, fallback=self.fallback.tune_baseline(tune))
        return replace(tune(self.kind), config=self.config)

    def without_fallback(self) -> Self:
        return replace(self, fallback=None)

    def save(self, path: str | Path) -> None:
        """Write it to `path` as a safetensors file.

        Raises:
            InputError: `agent` is a policy from another library.
        """
        formats.save_tensors(Path(path), self.task, *self.serialize())

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON header and the tensors of its file."""
        header, tensors = self._pack_contents()
        header = {"kind": self.kind, **header, "setup": self.config_schema.encode(self.config)}
        if self.agent:
            policy: Any = self.agent.act
            if not hasattr(policy, "metadata"):
                raise InputError("a policy from another library is saved with that library")
            header["actor"] = policy.metadata
            header["wiring"] = self.env_config_schema.encode(self.agent.env_config)
            tensors |= formats.add_key_prefix("actor", policy.weights)
        if self.fallback:
            header["fallback"], fallback_tensors = self.fallback.serialize()
            tensors |= formats.add_key_prefix("fallback", fallback_tensors)
        return header, tensors

    @classmethod
    def deserialize(cls, header: dict[str, Any], tensors: dict[str, Array], source: Path) -> Self:
        """Invert `serialize`.

        Raises:
            InputError: The kind, a key or a parameter shape is wrong. The message names `source`.
        """
        try:
            return cls._decode_controller(header, tensors, str(source))
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        except KeyError as error:
            raise InputError(f"{source}: the key {error} is missing or unknown") from None

    @classmethod
    def _decode_controller(
        cls, header: dict[str, Any], tensors: dict[str, Array], source: str
    ) -> Self:
        agent = fallback = None
        if header.get("kind") not in (LEARNED, *cls.spec.baseline_names):
            raise InputError("not a controller that this release knows")
        if "actor" in header:
            # Imports JAX, which other controllers do not need.
            from rightofway.learn.frozen_policy import FrozenPolicy

            policy = FrozenPolicy(header["actor"], formats.extract_key_prefix("actor", tensors))
            agent = ExternalPolicy(policy, cls.env_config_schema.decode(header["wiring"]))
        if header.get("fallback"):
            fallback_tensors = formats.extract_key_prefix("fallback", tensors)
            fallback = cls._decode_controller(header["fallback"], fallback_tensors, source)
        metadata, parameters = cls._unpack_contents(header, tensors)
        config = cls.config_schema.decode(header["setup"])
        controller = cls(header["kind"], parameters, metadata, agent, config, fallback, source)
        controller._check_parameter_shapes()
        return controller

    def _pack_contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return `metadata` and `parameters` under their keys in the file."""
        return {"facts": self.metadata}, formats.add_key_prefix("parameters", self.parameters)

    @classmethod
    def _unpack_contents(
        cls, header: dict[str, Any], tensors: dict[str, Array]
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        return header["facts"], formats.extract_key_prefix("parameters", tensors)

    def _check_parameter_shapes(self) -> None:
        expected = self.get_parameter_shapes()
        for name in sorted(self.parameters.keys() - expected):
            raise InputError(f"{name!r} is not a parameter of a {self.kind} {self.task} controller")
        for name, shape in expected.items():
            if name not in self.parameters:
                raise InputError(f"the parameter {name!r}, of shape {shape}, is missing")
            if (actual := self.parameters[name].shape) != shape:
                raise InputError(f"the parameter {name!r} has shape {actual}; expected {shape}")
