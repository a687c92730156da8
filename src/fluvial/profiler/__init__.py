"""Where the time goes: by op and kernel, in eager and compiled code alike."""

from fluvial.core.namespaces import publish
from fluvial.profiler.recording import ProfilerActivity, profile, record_function

__all__ = ["ProfilerActivity", "profile", "record_function"]

publish(globals())
