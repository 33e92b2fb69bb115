# A method of one's own, from the file beside this one, on an ill-conditioned problem.
seed: 0
data:
  synthetic: {dimension: 50, rank: 2, condition_number: 3, measurements: 1000}
network:
  topology: ../topologies/ring8.yaml
solver:
  method: heavy_ball.py:HeavyBall
  options: {momentum: 0.7}
  rank: 2
  iterations: 3000
