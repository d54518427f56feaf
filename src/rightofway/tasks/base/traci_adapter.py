"""The base class of controllers that run in the user's own SUMO loop."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from rightofway.assurance.monitor import SwitchEvent
from rightofway.assurance.runtime_assurance import RuntimeAssurance
from rightofway.scenario.additionals import Additionals, get_additional_files, read_additionals
from rightofway.scenario.network import Network, read_network


def get_net_file(sumo: Any) -> Path:
    return Path(sumo.simulation.getOption("net-file").split(",")[0])


class TraciAdapter(ABC):
    """Call `step` once before each `simulationStep`, and `detach` to end control.

    Control restarts when SUMO has loaded a simulation or a state.

    Args:
        sumo: `libsumo`, `traci` or a TraCI connection, already started.
        network: The simulation's network. By default it is read from the network file.
    """

    def __init__(self, sumo: Any, network: Network | None = None) -> None:
        self.assurance: RuntimeAssurance | None = None
        self._sumo, self._net_file = sumo, get_net_file(sumo)
        self._network = network or read_network(self._net_file)
        self._last_step_s, self._is_detached = sumo.simulation.getTime(), False

    @property
    def switches(self) -> list[SwitchEvent]:
        """Every switch between the policy and the fallback since control last started."""
        return self.assurance.switches if self.assurance else []

    def step(self) -> None:
        """Send the commands for the next simulation step. After `detach` it does nothing."""
        if self._is_detached:
            return
        now_s = self._sumo.simulation.getTime()
        if self._is_stale(now_s):
            self._restart_control()
        self._last_step_s = now_s
        self._step_control()

    def detach(self) -> None:
        """Return signals to their programs and vehicles to SUMO. `step` need not be called again.

        A junction that shows a phase of its program returns at once. Any other returns during the
        next simulation steps, as soon as its timing rules allow.
        """
        if not self._is_detached:
            self._is_detached = True
            self._release_control()

    def _is_stale(self, now_s: float) -> bool:
        """Return whether SUMO has loaded a simulation or a state since the last step.

        A jump forward alone is not enough, since the caller may have advanced several steps.
        """
        elapsed_s = now_s - self._last_step_s
        return elapsed_s < 0 or (
            elapsed_s > 1.5 * self._sumo.simulation.getDeltaT() and self._has_lost_control()
        )

    def _read_additionals(self) -> Additionals:
        return read_additionals(get_additional_files(self._sumo), self._network)

    @abstractmethod
    def _has_lost_control(self) -> bool:
        """Return whether commands that were sent to SUMO are no longer in force."""

    @abstractmethod
    def _restart_control(self) -> None:
        """Discard the control state, and start from SUMO's current state."""

    @abstractmethod
    def _step_control(self) -> None:
        """Run one step of the control loop."""

    @abstractmethod
    def _release_control(self) -> None:
        """Undo every command that is still in force in SUMO."""
