"""Derives the rules of a `<tlLogic>` of any type."""

from functools import lru_cache
from xml.etree.ElementTree import Element

from rightofway.tasks.signals.safety.audit.geometry import Geometry
from rightofway.tasks.signals.safety.audit.nema import derive_nema_rules
from rightofway.tasks.signals.safety.audit.phase_graph import PhaseGraph
from rightofway.tasks.signals.safety.audit.rules import Rules
from rightofway.tasks.signals.safety.audit.sequential import derive_sequential_rules


@lru_cache(1 << 13)
def derive_rules(logic: Element, geometry: Geometry, start_index: int = 0) -> Rules:
    """Return the rules of the phases that recur after phase `start_index`.

    The result is cached by the identity of `logic` and `geometry`, so do not modify them later.
    """
    if logic.get("type") == "NEMA":
        return derive_nema_rules(logic, geometry)
    graph = PhaseGraph(logic, start_index, include_transient=False)
    rules = derive_sequential_rules(graph, geometry)
    if start_index not in graph.phases:
        startup_graph = PhaseGraph(logic, start_index, include_transient=True)
        rules.startup = derive_sequential_rules(startup_graph, geometry)
    return rules
