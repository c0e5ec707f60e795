"""A procedural abdomen, and the noise of a lower dose."""
