"""Sets signal states in SUMO, and stores there the program to restore for each signal."""

from typing import Any
from uuid import uuid4

from rightofway.scenario.signal_programs.reader import (
    ONLINE_PROGRAM_ID,
    create_claim,
    get_home_program_id,
)

_OWNER_KEY = "rightofway.owner"


class SignalWriter:
    """The first write claims a signal. Writes are dropped once another owner has claimed it."""

    def __init__(self, sumo: Any) -> None:
        self.sumo, self._token, self._claimed = sumo, uuid4().hex, set[str]()

    def set_state(self, signal: str, state: str) -> None:
        """Show `state` at `signal` until the next write."""
        domain = self.sumo.trafficlight
        if signal not in self._claimed:
            claim = create_claim(self.sumo, get_home_program_id(self.sumo, signal))
            domain.setRedYellowGreenState(signal, state)
            for key, value in (claim | {_OWNER_KEY: self._token}).items():
                domain.setParameter(signal, key, value)
            self._claimed.add(signal)
        elif domain.getParameter(signal, _OWNER_KEY) == self._token:
            domain.setRedYellowGreenState(signal, state)

    def is_owner(self, signal: str) -> bool:
        """Whether `signal` exists, and shows what this writer last wrote."""
        domain = self.sumo.trafficlight
        return (
            signal in domain.getIDList() and domain.getParameter(signal, _OWNER_KEY) == self._token
        )

    def has_lost_signals(self) -> bool:
        """Whether a claimed signal is running a program again, as after loading a state."""
        get_program = self.sumo.trafficlight.getProgram
        return any(get_program(signal) != ONLINE_PROGRAM_ID for signal in self._claimed)

    def release_signals(self) -> None:
        """Switch each signal that this writer owns to its program, at once."""
        for signal in filter(self.is_owner, self._claimed):
            self.sumo.trafficlight.setProgram(signal, get_home_program_id(self.sumo, signal))
