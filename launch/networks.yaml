# Every iterative method on six networks of 8 agents, at several steps and rounds, over three seeds.
#   dmsense sweep launch/networks.yaml
#   dmsense compare runs/networks --accuracy 1e-6
experiment: demo.yaml
set:
  solver: {rank: 2, init: null, init_scale: null, iterations: 600, tolerance: 1e-8}
  checkpoint.every: 0
cases:
  ring: {}
  one-way links: {network.topology: {generator: ring, agents: 8, directed: true}}
  matchings: {network.sequence: matchings}
  one peer: {network: {topology: {generator: exponential, agents: 8}, sequence: one_peer}}
  8 bits: {network.compression: {bits: 8}}
  a tenth of the entries: {network.compression: {keep: 0.1}}
grid:
  solver.method: [dgd, dgd2, extra, tracking, push_pull, auto]
  solver.step_size: [0.1, 0.2, 0.35, 0.6, 0.9, auto]
  network.rounds: [1, 3, 9, auto]
  seed: [0, 1, 2]
exclude:
  # auto chooses for itself, and the others are tuned.
  - {solver.method: auto, solver.step_size: [0.1, 0.2, 0.35, 0.6, 0.9]}
  - {solver.method: auto, network.rounds: [1, 3, 9]}
  - {solver.method: [dgd, dgd2, extra, tracking, push_pull], solver.step_size: auto}
  - {solver.method: [dgd, dgd2, extra, tracking, push_pull], network.rounds: auto}
  # These would be refused.
  - {case: one-way links, solver.method: [dgd, dgd2, extra, tracking]}
  - {case: [8 bits, a tenth of the entries], solver.method: auto}
  # Where a round keeps the mean, push_pull is tracking.
  - {case: [ring, matchings, one peer, 8 bits, a tenth of the entries], solver.method: push_pull}
