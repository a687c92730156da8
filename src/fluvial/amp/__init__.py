"""Mixed precision."""

from fluvial.amp.casting import autocast, custom_bwd, custom_fwd, is_autocast_available
from fluvial.amp.scaling import GradScaler, StaticGradScaler
from fluvial.core.namespaces import publish

__all__ = ["GradScaler", "StaticGradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

publish(globals())
