"""What researchers do around runs: checking an experiment, sweeps and plots."""

# The command line offers these as choices, and must not import matplotlib for that.
SIMULATED = "simulated_seconds"
COSTS = ("rounds", "bytes", "gradients", "seconds", SIMULATED)
FIGURE_FORMATS = ("png", "pdf", "svg")
