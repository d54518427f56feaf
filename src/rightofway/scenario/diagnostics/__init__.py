"""Finds the input that SUMO would drop or alter, and the features that the twin omits."""
