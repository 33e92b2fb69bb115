"""Files to named arrays and back. Nothing here knows an operator or a graph."""
