"""The parts of `torch` that libraries use or probe, and that have no place in fluvial itself."""

from fluvial.mock.for_torch import (
    compilers,
    devices,
    distributed,
    foreach,
    hub,
    library,
    pytree,
    scans,
    source_files,
    top_level,
    versions,
)
