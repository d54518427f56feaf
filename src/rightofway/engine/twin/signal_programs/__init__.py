"""Execution of the signals' own programs: static, actuated, delay-based, NEMA and time-of-day."""
