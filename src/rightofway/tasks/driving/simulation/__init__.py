"""Simulation of the ego vehicle and its traffic, on each engine."""
