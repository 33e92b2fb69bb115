# 150 readers of three libraries have rated a quarter of 60 books, with a noise of 0.4. Each library
# holds its own readers' ratings. ratings/simulate.py wrote the files.
data:
  operator: entries
  files: ratings/site{agent}.csv  # i,j,value
  shape: auto                     # a table, as large as the data say
  predict: ratings/wanted.csv     # i,j, and here the true value too
network:
  topology: ../topologies/three_sites.yaml
