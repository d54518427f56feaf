"""Sensing, control and the safety shield of the ego vehicle."""
