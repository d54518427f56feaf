"""Scenarios from OpenStreetMap extracts."""
