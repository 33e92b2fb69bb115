"""`auto`: preconditioned L-BFGS, and a search for the best minimum. See docs/auto.md."""
