# A 500×500 Gram matrix of rank 3, from a sixth of its entries, held by 8 agents.
seed: 0
data:
  operator: entries
  synthetic: {dimension: 500, rank: 3, condition_number: 2, measurements: 20000}
  holdout: 0.1
network:
  topology: ../topologies/ring8.yaml
solver:
  method: auto
  rank: 3
