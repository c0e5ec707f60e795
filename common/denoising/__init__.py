"""What the three denoisers share."""
