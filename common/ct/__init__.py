"""Finding CT scans, reading them in HU, and writing results on their grids."""
