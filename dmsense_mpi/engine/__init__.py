"""One run: the set-up, the one agent loop, ballots and checkpoints."""
