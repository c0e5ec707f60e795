"""What the tomobundles share: physics, simulation, metrics, files, and the running and training of a bundle."""

from .errors import Refusal

__all__ = ["Refusal"]
__version__ = "0.1.0"
