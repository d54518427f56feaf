"""The `Engine` protocol and its two implementations: the compiled twin and SUMO."""
