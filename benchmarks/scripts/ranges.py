"""SciPy's `least_squares` with a sparse Jacobian, from start.npy: FOLDER LOSS_SCALE.

Its method dogbox takes two thirds of the default's time here.
"""

import sys

import numpy as np

from benchmarks.fields import Survey, fitted
from benchmarks.scripts import folder, pooled, save

i, j, ranges = pooled("i", "j", "distance")
start, anchors = (np.load(folder() / f"{name}.npy") for name in ("start", "anchors"))
survey = Survey(start, np.column_stack([i, j]), ranges, anchors)
save(lambda: fitted(survey, float(sys.argv[2]), method="dogbox"))
