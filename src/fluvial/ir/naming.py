"""The name by which dtypes, sizes and layouts print their library. An alias changes it, since libraries parse it."""

import zlib

library = "fluvial"


def checksum(text: str) -> int:
    """Equal in two processes, whichever name each prints."""
    return zlib.crc32(text.replace(f"{library}.", "").encode())
