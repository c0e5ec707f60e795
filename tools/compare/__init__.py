"""The comparison of the denoisers with their baselines."""
