"""Running a ramp controller on an engine."""
