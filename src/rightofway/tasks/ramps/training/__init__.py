"""Training of the default metering policy, and tuning of the baselines."""
