"""The twin: a compiled microsimulator that implements SUMO's models."""

UNSIGNED_ROW_INDICES = True  # no kernel in this package uses a negative table index
