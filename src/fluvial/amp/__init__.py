"""Mixed precision."""

from fluvial.amp.casting import autocast, custom_bwd, custom_fwd, is_autocast_available
from fluvial.amp.scaling import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
