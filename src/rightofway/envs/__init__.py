"""Gymnasium and PettingZoo adapters over the tasks."""
