"""The MONAI dictionary transforms that users import: thin wrappers over the physics and filters."""
