"""The methods, their starts, and the strategies that call them: the mathematics alone."""
