"""How fast to call a model, and how many calls at once: learnt from its replies, with or without limit headers."""

from .pacer import Pacer
from .window import MAX_IN_FLIGHT

__all__ = ["MAX_IN_FLIGHT", "Pacer"]
