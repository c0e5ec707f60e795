"""Susceptibility mapping, from finding a scan's echoes to writing its map."""
