"""The primitives, one file per family, each with its facts and rules together."""

from fluvial.primitives import methods as _methods  # binds Tensor's operators and view methods
