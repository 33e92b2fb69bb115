# The time to an accuracy on a slow network, by method and by delay, on noisy data.
#   dmsense sweep launch/slow_network.yaml
#   dmsense compare runs/slow_network --cost simulated_seconds --metric worst_error --accuracy 1e-2
experiment: admm.yaml
set:
  network:
    rounds: 1
    latency: 0.05
    bandwidth: 1e6
    gradient_seconds: 0.01
  solver: {iterations: 400, tolerance: 1e-5}
  checkpoint.every: 0
grid:
  network.delay: [0, 2, 8]
  solver.method: [dgd, dgd2, tracking, admm.py:Admm]
  solver.step_size: [0.1, 0.2, 0.3, 0.45, 0.7, 1.0]
  seed: [0, 1, 2]
