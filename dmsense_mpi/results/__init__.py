"""What a run found: the log, the summary with its measures and warnings, and the folder."""
