# A noisy GHZ state of 3 qubits, whose true fidelity is 0.9035. Each of three sites has measured
# nine settings, with its own errors of readout. ghz/simulate.py wrote the files.
data:
  operator: pauli
  files: ghz/counts{agent}.csv     # setting,outcome,count
  readout: ghz/readout{agent}.csv  # qubit,prob_meas1_prep0,prob_meas0_prep1
  truth: ghz
network:
  topology: ../topologies/three_sites.yaml
uncertainty: {resamples: 200}
