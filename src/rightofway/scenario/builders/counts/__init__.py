"""Scenarios from turning-movement counts."""
