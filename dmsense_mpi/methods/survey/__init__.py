"""The geometry of a map from ranges: its start, placing nodes again, and how far to trust it."""
