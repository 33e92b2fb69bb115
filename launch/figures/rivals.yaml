# Steps and kinds of mixing for the other methods in methods.png, which shows the best of each.
experiment: ../demo.yaml
set:
  checkpoint.every: 0
grid:
  solver.method: [dgd2, tracking]
  network:
    - {rounds: 1}
    - {rounds: 2}
    - {rounds: 3}
    - {rounds: 4}
    - {rounds: 2, gossip: chebyshev}
    - {rounds: 3, gossip: chebyshev}
    - {rounds: 4, gossip: chebyshev}
    - {gossip: relay}
  solver.step_size: [0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8]
