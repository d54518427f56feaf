"""The `Engine` and `FleetEngine` protocols for SUMO."""
