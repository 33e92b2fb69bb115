# How the momentum of the heavy ball in ../heavy_ball.py changes its speed. At 0 it is plain descent.
experiment: ../heavy_ball.yaml
set:
  checkpoint.every: 0
grid:
  solver.options.momentum: [0, 0.3, 0.5, 0.7, 0.8, 0.9]
