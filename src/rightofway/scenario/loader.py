"""Compiles SUMO files into an immutable `Scenario`, cached by content hash."""

import hashlib
import io
import json
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.scenario.additionals import Additionals, read_additionals
from rightofway.scenario.config import ScenarioConfig, read_config
from rightofway.scenario.demand import Demand
from rightofway.scenario.demand_reader import read_demand
from rightofway.scenario.diagnostics.route_files import check_route_files
from rightofway.scenario.diagnostics.sumo_warnings import WARNING_OPTIONS, summarize_warnings
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.network import Network, read_network
from rightofway.scenario.signal_programs.program import Program
from rightofway.scenario.signal_programs.reader import read_programs
from rightofway.scenario.xml import find_included_files
from rightofway.storage.cache import hash_package_sources, read_cache_entry, write_cache_entry

_LOAD_SEED = 0


@dataclass(frozen=True)
class Scenario:
    config: ScenarioConfig
    step_s: float
    network: Network
    programs: list[Program]
    demand: Demand
    warnings: list[str] = field(default_factory=list)  # from SUMO, on the demand or the network

    @cached_property
    def additionals(self) -> Additionals:
        return read_additionals(self.config.get_input_files("additional-files"), self.network)


def load_scenario(
    scenario: str | Path, seconds: float | None = None, scale: float = 1.0
) -> Scenario:
    """Load a SUMO scenario, from the cache if its files are unchanged.

    Args:
        scenario: The path of a .sumocfg, or the name of a built-in.
        seconds: The maximum duration. By default that of the file, or an hour if it has no end.
        scale: A multiplier of the demand.

    Returns:
        The network, signal programs and demand as tables.

    Raises:
        InputError: A file is missing or invalid, or `seconds` or `scale` is out of range.
        SimulatorError: SUMO cannot be loaded.
    """
    return compile_scenario(read_config(scenario, seconds, scale))


def compile_scenario(config: ScenarioConfig) -> Scenario:
    fingerprint = compute_fingerprint(config)
    if content := read_cache_entry("scenarios", fingerprint):
        return _deserialize_scenario(config, content)
    compiled = Pool().submit(_compile_in_worker, config).result()
    write_cache_entry("scenarios", fingerprint, _serialize_scenario(compiled))
    return compiled


def _compile_in_worker(config: ScenarioConfig, outputs: Path | None) -> Scenario:
    network = read_network(config.get_input_files("net-file")[0])
    check_route_files(config)
    verbose_config = replace(config, overrides=config.overrides | WARNING_OPTIONS)
    with (
        closing(SumoSimulation(verbose_config, _LOAD_SEED, outputs)) as simulation,
        simulation.translate_errors(),
    ):
        sumo = simulation.sumo
        programs = read_programs(sumo)
        demand = read_demand(sumo, config, network, programs)
        warnings = summarize_warnings(simulation.iter_log_lines(), config)
        return Scenario(config, sumo.simulation.getDeltaT(), network, programs, demand, warnings)


def compute_fingerprint(config: ScenarioConfig) -> str:
    digest = hashlib.sha256(
        repr((config.begin_s, config.end_s, config.scale, hash_package_sources())).encode()
    )
    included = find_included_files(config.get_input_files("route-files", "additional-files"))
    for file in (config.path, *config.get_input_files(), *included):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:32]


def _serialize_scenario(scenario: Scenario) -> bytes:
    fields = vars(scenario.network) | vars(scenario.demand)
    arrays: dict[str, Any] = {k: v for k, v in fields.items() if isinstance(v, np.ndarray)}
    metadata = {name: value for name, value in fields.items() if name not in arrays}
    metadata |= {
        "step_s": scenario.step_s,
        "programs": scenario.programs,
        "warnings": scenario.warnings,
    }
    stream = io.BytesIO()
    np.savez(stream, rest=np.frombuffer(json.dumps(metadata).encode(), np.uint8), **arrays)
    return stream.getvalue()


def _deserialize_scenario(config: ScenarioConfig, content: bytes) -> Scenario:
    with np.load(io.BytesIO(content)) as arrays:
        fields = dict(arrays) | json.loads(arrays["rest"].tobytes())
    programs = msgspec.convert(fields["programs"], list[Program])
    network = Network(**{name: fields[name] for name in Network.__dataclass_fields__})
    demand = Demand(**{name: fields[name] for name in Demand.__dataclass_fields__})
    return Scenario(config, fields["step_s"], network, programs, demand, fields["warnings"])
