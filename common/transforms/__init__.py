"""MONAI dictionary transforms: thin wrappers over the physics, filters and files."""
