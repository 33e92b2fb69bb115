"""The least-squares fitter of qiskit-experiments, over all PSD matrices: FOLDER."""

import numpy as np
from qiskit_experiments.library.tomography import basis, fitters

from benchmarks.scripts import pooled, save

words, outcomes, counts = pooled("setting", "outcome", "count")
distinct, places = np.unique(words, return_inverse=True)
# Its qubit 0 is the last letter.
settings = np.array([["ZXY".index(letter) for letter in word[::-1]] for word in distinct])
table = np.zeros((1, len(settings), 2 ** settings.shape[1]), int)
table[0, places, [int(bits, 2) for bits in outcomes]] = counts
arrays = table, table[0].sum(axis=1), settings, np.zeros((len(settings), 0), int)
options = {"trace": None, "trace_preserving": False}  # a free trace, as in the product
pauli = basis.PauliMeasurementBasis()
save(lambda: fitters.cvxpy_linear_lstsq(*arrays, pauli, **options)[0])
