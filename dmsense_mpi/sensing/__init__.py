"""Measurements: their kinds, where they come from, and an agent's f_i with its gradient."""
