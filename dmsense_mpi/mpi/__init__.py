"""All that knows MPI: the team of ranks, the transport, waiting, the launcher and its checks."""
