"""Training of the default signal policy, and tuning of the baselines."""
