# A method of one's own beside two baselines, each at three step sizes, over three seeds.
#   dmsense sweep launch/study.yaml --out runs/study
#   dmsense compare runs/study --accuracy 1e-6
experiment: demo.yaml
set: {solver.rank: 2, network.rounds: 4}
grid:
  solver.method: [heavy_ball.py:HeavyBall, dgd2, tracking]
  solver.step_size: [0.3, 0.6, 0.9]
  seed: [0, 1, 2]
