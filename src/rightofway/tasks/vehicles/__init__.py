"""Fleets of vehicles that choose their speeds and lanes, behind a safety layer on their gaps."""
