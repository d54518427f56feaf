"""The default signal policy, as kernels."""
