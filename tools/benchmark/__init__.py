"""Time and memory of every bundle through every interface, beside the baselines."""
