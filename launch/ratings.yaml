# 150 readers of three libraries have rated a quarter of 60 books, with a noise of 0.4. Each library
# holds its own readers' ratings. ratings/simulate.py wrote the files.
data:
  operator: entries
  files: ratings/site{agent}.csv  # i,j,value
  shape: [150, 60]
  predict: ratings/wanted.csv     # i,j
network:
  topology: ../topologies/three_sites.yaml
solver:
  rank: auto
  ridge: auto
