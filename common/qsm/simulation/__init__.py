"""Simulated brains, with their fields and echoes."""
