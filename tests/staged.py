"""A method whose runs have several stages, for the tests on both backends."""

import numpy as np

from dmsense_mpi.methods.method import Stage
from dmsense_mpi.methods.tracking import Tracking

OUTLIERS = 3  # the first measurements of every agent


class Staged(Tracking):
    """Fits rank 1, then rank 3, then rank 2 without each agent's outliers."""

    def next_stage(self, stage, state, at_rest):
        done, factor = stage.notes.get("done", 0), state.factor
        if done == 0:
            columns = 1e-2 * self.shared_stream.normal(size=(factor.shape[1], 2))
            wider = np.concatenate([factor, np.stack([columns] * len(factor))], axis=2)
            return Stage({"rank": 3, "tolerance": 1e-4}, {"done": 1}), wider
        if done == 1:
            weights = [loss.weights for loss in self.objective.losses]
            weights = [each * (np.arange(len(each)) >= OUTLIERS) for each in weights]
            return Stage({"rank": 2}, {"done": 2}, {"weight": weights}), factor[:, :, :2]
        return None


def spoilt(shares):
    return [(matrices, y + 1.0 * (np.arange(len(y)) < OUTLIERS)) for matrices, y in shares]
