"""Upgrades of files from earlier releases. No other module handles an old format.

`upgrade_file` and `upgrade_results` run when a file is read. Per-stage signal parameters need the
network, so `upgrade_stages` runs when a controller is bound to one: formats 1 to 3 read a program
in file order, and paired every NEMA phase of one ring with every phase of the other. Their stage
lists are rebuilt here, because stored parameters are indexed by them.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rightofway.storage.rng_state import encode_rng_state

RULES_VERSION = 2  # of the stage derivation, stored with a signal controller; formats 1 to 3 had 1
_FORMAT1_FEATURE_COUNT = 36
_FORMAT2_ADDED_WEIGHTS = 3.0, 2.0, -6.0, -4.0, 0.0, 0.0  # initial weights of the added features
_ASPECT_ORDER = "rsgG"
_EARLY_START_S = 5.0

type Array = NDArray[Any]
type Json = dict[str, Any]
type Tensors = dict[str, Array]
type StagesBySignal = Mapping[str, Sequence[str]]


def upgrade_file(header: Json, tensors: Tensors) -> tuple[Json, Tensors]:
    """Return the header and tensors of a controller or checkpoint file in the current layout."""
    if header["task"] == "signals" and header["format_version"] < 4:
        header, tensors = _upgrade_signal_file(header, tensors)
    return _add_checkpoint_defaults(header, tensors) if "best" in header else (header, tensors)


def _add_checkpoint_defaults(header: Json, tensors: Tensors) -> tuple[Json, Tensors]:
    """Add the input digests and the evolution strategy's state, which early checkpoints lack."""
    if "learner/own" in tensors and "learner/velocity" not in tensors:
        # Seeded by the step count, so that the noise does not repeat that of the first generations.
        rng = np.random.default_rng(int(tensors["learner/steps"]))
        tensors = tensors | {
            "learner/velocity": np.zeros_like(tensors["learner/own"]),
            "learner/generator": encode_rng_state(rng),
        }
        if header["task"] == "signals":
            tensors |= {"learner/generations": np.array(0), "learner/walker_weight": np.array(1.0)}
    return {"inputs": None} | header, tensors


def _upgrade_signal_file(header: Json, tensors: Tensors) -> tuple[Json, Tensors]:
    if "best" in header:
        best = header["best"] | {"controller": _upgrade_signal_header(header["best"]["controller"])}
        header = header | {"best": best}
    else:
        header = _upgrade_signal_header(header)
    if header["format_version"] == 1:
        tensors = {name: _add_format2_features(name, tensor) for name, tensor in tensors.items()}
    if "learner/twin_steps" in tensors:  # a checkpoint of the default PPO trainer
        tensors = {"learner/walker_weight": np.array(1.0)} | tensors
    return header, tensors


def upgrade_results(results: Json) -> Json:
    """Return the content of a results.json with the keys that later releases added or renamed."""
    defaults = {"task": "signals", "fallbacks": {}, "switches": {}, "fault_events": {}, "notes": []}
    training = [
        {"delay_s" if key == "twin_delay_s" else key: value for key, value in row.items()}
        for row in results["training"]
    ]
    return defaults | results | {"training": training}


def upgrade_stages(
    parameters: Tensors, metadata: Json, programs: Sequence[Any], legal: StagesBySignal
) -> tuple[Tensors, Json, list[str]]:
    """Reindex a signal controller of rules version 1 to `legal`, the controlled signals' stages.

    Returns:
        Its parameters, its metadata, and the signals whose timing plan was changed and must be
        fitted to the current minimum times. Entries for another network are unchanged.
    """
    mappings, replacements = _map_stages(programs, legal), _list_replacements(programs, legal)
    metadata = metadata | {"rules_version": RULES_VERSION}
    if stored := metadata.get("stages"):
        matching = [signal for signal in mappings if stored.get(signal) == list(mappings[signal])]
        old = stored | {signal: replacements[signal] for signal in matching}
        metadata["stages"] = new = stored | {signal: legal[signal] for signal in matching}
        parameters = parameters | {"biases": _reindex_by_stage(parameters["biases"], old, new)}
    if "action_stages" in metadata and replacements != legal:
        metadata["action_stages"] = replacements
    cycles = {
        signal: (offset_s, [(mappings[signal][stage], seconds) for stage, seconds in slots])
        for signal, (offset_s, slots) in metadata.get("timetable", {}).items()
        if signal in mappings and {stage for stage, _ in slots} == mappings[signal].keys()
    }
    if cycles:
        metadata["timetable"] = metadata["timetable"] | cycles
    return parameters, metadata, list(cycles)


def upgrade_trainer_stages(state: Tensors, programs: Sequence[Any], new: StagesBySignal) -> Tensors:
    """Reindex the per-stage biases in a default-policy trainer's state of rules version 1.

    `programs` has every signal, and `new` the stages of the controlled ones.
    """
    signal_ids, old = [program.signal for program in programs], _list_replacements(programs, new)
    state = {
        name: _reindex_by_stage(values, old, new) if name.endswith("own.options") else values
        for name, values in state.items()
    }
    if {"shared", "own"} <= state.keys():  # the evolution strategy: the weights, then the biases
        old_width, new_width = (max(map(len, stages.values())) for stages in (old, new))
        per_signal = np.pad(state["own"][:, :-old_width], ((0, 0), (0, new_width)))
        for signal in old.keys() & new.keys():
            row = signal_ids.index(signal)
            biases = state["own"][row, -old_width:][: len(old[signal])]
            biases = _reindex_by_stage(biases, {signal: old[signal]}, {signal: new[signal]})
            per_signal[row, -new_width:][: len(biases)] = biases
        state |= {"own": per_signal, "shared": np.pad(state["shared"][:-old_width], (0, new_width))}
        state["velocity"] = np.zeros_like(per_signal)  # rules version 1 did not store it
    return state


def _split_format3_ring(parameters: dict[str, str], name: str) -> tuple[list[int], list[int]]:
    """Format 3 ended a side of the ring at each phase that a barrier names."""
    second_barrier = parameters.get("barrier2Phases", parameters.get("coordinatePhases", ""))
    barriers = f"{parameters['barrierPhases']},{second_barrier}".replace(",", " ").split()
    sides: list[list[int]] = [[]]
    for number in parameters[name].replace(",", " ").split():
        sides[-1] += [int(number)] * (number != "0")
        sides += [[]] * (number in barriers)
    first, second, *rest = sides
    return [*chain(*rest), *first], second


def list_format3_phases(program: Any) -> list[tuple[str, float]]:
    """Return the (state, shortest seconds) that format 3 took to be the phases of `program`."""
    if not program.ring_barrier:
        return [(phase.state, min(phase.duration_s, phase.min_s)) for phase in program.phases]
    phases, parameters = program.ring_barrier.phases, dict(program.parameters)
    indices = {phase.number: index for index, phase in enumerate(phases)}
    rings = (_split_format3_ring(parameters, name) for name in ("ring1", "ring2"))
    sides = [
        [[indices[number] for number in ring] for ring in side] for side in zip(*rings, strict=True)
    ]
    pairs = {
        "".join(
            max(aspects, key=_ASPECT_ORDER.find)
            for aspects in zip(*(phases[index].state for index in pair), strict=True)
        ): [phases[index] for index in pair]
        for side in sides
        for pair in product(*side)
    }
    return [
        phase
        for state, next_state in pairwise([*pairs, next(iter(pairs))])
        for phase in _iter_nema_phases(state, next_state, pairs[state])
    ]


def _list_format3_stages(program: Any) -> list[str]:
    """Return the stages that format 3 derived from `program`, in its order."""
    steady = [
        (state, sum(seconds for _, seconds in repeats))
        for state, repeats in groupby(list_format3_phases(program), lambda phase: phase[0])
        if set(state).isdisjoint("yYu")
    ]
    stages = []
    for index, (state, seconds) in enumerate(steady):
        before, after = steady[index - 1][0], steady[(index + 1) % len(steady)][0]
        is_early_start = (
            seconds < _EARLY_START_S and after != state and not _has_green_gain(after, state)
        )
        if _has_green_gain(before, state) and not is_early_start:
            stages.append(state)
    return list(dict.fromkeys(stages))


def _replace_removed_stages(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Return `old`, with each stage that `new` lacks replaced by a part of it that `old` lacks.

    Format 3 had the illegal NEMA stage 3+4 in place of phase 4 alone. A stage with no such part
    stays as it is.
    """
    stages = list(old)
    for index, stage in enumerate(old):
        parts = (part for part in new if part not in stages and not _has_green_gain(stage, part))
        stages[index] = stage if stage in new else next(parts, stage)
    return stages


def _reindex_by_stage(values: Array, old: StagesBySignal, new: StagesBySignal) -> Array:
    """Reorder `values`, one for each stage of `old`, to the stages of `new`. New stages get 0."""
    keys = [(signal, stage) for signal, stages in old.items() for stage in stages]
    indices = {key: index for index, key in enumerate(keys)}
    order = [indices.get((signal, stage), -1) for signal in new for stage in new[signal]]
    return np.append(values, np.zeros(1, values.dtype))[order]


def _upgrade_signal_header(header: Json) -> Json:
    defaults: Json = {"rules_version": 1, "setup": {}}
    if header.get("kind") == "learned":  # format 1 had no fallback
        defaults["fallback"] = {"kind": "plan"}
    if "actor" in header:
        defaults["action_stages"] = None
    header = defaults | header
    if "signals" in header.get("wiring", {}):  # format 1 had this setting in the wiring
        header["wiring"] = dict(header["wiring"])
        signals = header["wiring"].pop("signals")
        header["setup"] = {"signals": ",".join(signals) if isinstance(signals, list) else signals}
    if header.get("fallback"):
        header["fallback"] = _upgrade_signal_header(header["fallback"])
    return header


def _add_format2_features(name: str, tensor: Array) -> Array:
    """Widen a format 1 tensor that is indexed by feature. ES state has its biases after them."""
    name = name.removeprefix("best/")
    is_by_feature = name in ("weights", "offsets", "learner/shared", "learner/own")
    if not is_by_feature or tensor.shape[-1] < _FORMAT1_FEATURE_COUNT:
        return tensor
    indices = [_FORMAT1_FEATURE_COUNT] * len(_FORMAT2_ADDED_WEIGHTS)
    return np.insert(tensor, indices, _FORMAT2_ADDED_WEIGHTS if name == "weights" else 0.0, axis=-1)


def _map_stages(programs: Sequence[Any], legal: StagesBySignal) -> dict[str, dict[str, str]]:
    """By signal of `legal`: each stage of rules version 1, in order, and its replacement."""
    old = {
        program.signal: _list_format3_stages(program)
        for program in programs
        if program.signal in legal
    }
    return {
        signal: dict(zip(stages, _replace_removed_stages(stages, legal[signal]), strict=True))
        for signal, stages in old.items()
    }


def _list_replacements(programs: Sequence[Any], legal: StagesBySignal) -> dict[str, list[str]]:
    """By signal of `legal`: the stage that each index of rules version 1 now stands for."""
    return {
        signal: list(stages.values()) for signal, stages in _map_stages(programs, legal).items()
    }


def migrate_run_config(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the evolution strategy's defaults, which signal runs with no `algo` used to store."""
    es_defaults = {"pairs": 8, "noise": 0.3, "learning_rate": 0.05, "momentum": 0.8}
    is_default_signal_run = config.get("task") == "signals" and "algo" not in config
    if is_default_signal_run and config.get("learner") == es_defaults:
        return config | {"learner": {}}
    return config


def _iter_nema_phases(state: str, next_state: str, pair: list[Any]) -> Iterator[tuple[str, float]]:
    yield state, max(phase.min_green_s for phase in pair)
    ends = [
        old in "Gg" and _ASPECT_ORDER.find(new) < _ASPECT_ORDER.find(old)
        for old, new in zip(state, next_state, strict=True)
    ]
    for aspect, name in (("y", "yellow_s"), ("r", "red_s")):
        if (seconds := max(getattr(phase, name) for phase in pair)) and any(ends):
            yield (
                "".join(aspect if end else old for end, old in zip(ends, state, strict=True)),
                seconds,
            )


def _has_green_gain(before: str, after: str) -> bool:
    return any("gG".find(new) > "gG".find(old) for old, new in zip(before, after, strict=True))
