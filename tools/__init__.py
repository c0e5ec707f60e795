"""Maintainers' scripts. Run them from the repository root, as `python -m tools.<name>`."""
