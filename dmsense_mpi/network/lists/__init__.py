"""Graphs as lines of text, which are read as one graph for certain, or else refused."""
