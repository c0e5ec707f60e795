"""How well a scan was denoised: its likeness to the full dose, its noise and its detail."""
