"""GTSAM on range factors under the Huber loss, from start.npy: FOLDER LOSS_SCALE.

Its Gauss-Newton optimizer is the quickest of its three here. Building the graph is not timed.
"""

import sys

import gtsam
import numpy as np

from benchmarks.scripts import folder, pooled, save

i, j, ranges = pooled("i", "j", "distance")
start, anchors = (np.load(folder() / f"{name}.npy") for name in ("start", "anchors"))
models, scale = gtsam.noiseModel, float(sys.argv[2])
noise = models.Robust.Create(
    models.mEstimator.Huber.Create(1.345), models.Isotropic.Sigma(1, scale)
)
graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
for node, point in enumerate(start):
    values.insert(node, gtsam.Point2(*point))
for ends in zip(i.tolist(), j.tolist(), ranges.tolist(), strict=True):
    graph.add(gtsam.RangeFactor2(*ends, noise))
for node in anchors.tolist():
    graph.add(gtsam.PriorFactorPoint2(node, start[node], models.Isotropic.Sigma(2, 1e-4 * scale)))
save(lambda: gtsam.utilities.extractPoint2(gtsam.GaussNewtonOptimizer(graph, values).optimize()))
