"""Chooses layouts for a whole step at once: survey it, search for the cheapest choices, then steer it by those."""
