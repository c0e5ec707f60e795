"""Image filters and resampling, as functions on tensors."""
