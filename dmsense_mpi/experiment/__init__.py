"""Checking the settings, the lookup of names, and the plan made from them."""
