"""Reinforcement learning algorithms, independent of the traffic domain."""

import os

# Each SUMO worker runs the policy too, and JAX would take 75% of a GPU's memory in every process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
