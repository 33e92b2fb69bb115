"""Stages around any method's own, which change the objective: a path of ridges, and multipliers."""
