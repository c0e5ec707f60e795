"""Generated anatomy, scans and noise, for training, demos and tests."""
