"""Kinds of measurement."""
