# The methods that need no tuning, on the paper's problem over a ring of 8. See also rivals.yaml.
experiment: ../demo.yaml
set:
  checkpoint.every: 0
cases:
  auto: {solver: {method: auto, step_size: auto, init_scale: null}}
  auto on Chebyshev gossip:
    solver: {method: auto, step_size: auto, init_scale: null}
    network.gossip: chebyshev
  dgd2 as in the paper: {}
