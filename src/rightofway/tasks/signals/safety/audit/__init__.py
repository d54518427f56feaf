"""A conflict monitor: it checks the states that a signal shows against the signal's own program.

It shares no parsing or timing logic with the interlock, so that one error cannot hide in both.
`SignalMonitor` and `derive_rules` need no SUMO. `Audit` applies them to a running simulation.
"""

from rightofway.tasks.signals.safety.audit.derivation import derive_rules
from rightofway.tasks.signals.safety.audit.geometry import Geometry
from rightofway.tasks.signals.safety.audit.monitor import SignalMonitor
from rightofway.tasks.signals.safety.audit.rules import WAIT_FAULT_KINDS
from rightofway.tasks.signals.safety.audit.simulation import Audit

__all__ = ["WAIT_FAULT_KINDS", "Audit", "Geometry", "SignalMonitor", "derive_rules"]
