"""The package's version. Its metadata would take a twentieth of a small run to read."""

__version__ = "0.1.0"
