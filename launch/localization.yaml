# 150 radios on a field, from their ranges to near neighbours. A tenth of the paths are blocked.
# Each of 4 agents has logged one quarter of the field. field/simulate.py wrote the files.
data:
  operator: distances
  files: field/ranges{agent}.csv    # i,j,distance, in metres
  anchors: field/anchors.csv        # name,x,y: five surveyed posts
  truth: {factor: field/truth.csv}  # only to report the error
network:
  topology: {generator: ring, agents: 4}
