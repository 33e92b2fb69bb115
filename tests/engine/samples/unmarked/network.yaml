neighbours:
  0: [1]
  1: [0]
weights: metropolis
