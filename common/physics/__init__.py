"""The dipole model and its inversions, as functions on tensors."""
