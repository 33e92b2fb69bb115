# Run it with: dmsense run experiment.yaml
seed: 0
data:
  synthetic: {dimension: 30, rank: 2, measurements: 600}
  # For your own measurements, replace the line above with one file for each agent:
  # files: sites/agent{agent}.npz
  # operator: dense        # or rank_one, entries, distances, pauli
network:
  topology: topology.yaml
solver:
  method: auto             # nothing to tune; dgd2 is the method of Maros and Scutari
  rank: 4                  # an upper bound on the rank; without it, auto finds the rank
