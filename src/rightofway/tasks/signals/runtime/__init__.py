"""Runs a signal controller on an engine."""
