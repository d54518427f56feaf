"""Ramp metering: the safety layer, the baseline control laws, and learned control."""
