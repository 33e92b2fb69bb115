# One of 8 agents sends the negative of its messages. To see dgd2 fail on this, add
#   --set solver.method=dgd2
seed: 0
data:
  synthetic: {dimension: 20, rank: 2, measurements: 800}
network:
  topology: {generator: complete, agents: 8}
  faults: {agents: [2], attack: flip}
solver:
  method: trimmed_mean.py:TrimmedMean
  rank: 2
