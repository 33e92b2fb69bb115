"""`mix`: which rounds, over which links, with what in a message."""
