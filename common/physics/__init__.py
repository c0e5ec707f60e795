"""Forward models and their inversions, as functions on tensors."""
