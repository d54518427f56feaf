"""Training in the twin, selection in SUMO, and evaluation on held-out seeds."""
