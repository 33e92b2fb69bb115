"""Keeping part of an agent's measurements back, to judge the fit on data that it never saw."""

import numpy as np

from dmsense_mpi.sensing.measurements import Measurements


def hold_out(
    measurements: Measurements, share: float, rng: np.random.Generator
) -> tuple[Measurements, Measurements]:
    """The measurements to fit and, in whole groups, the `share` of them that is held back.

    The number held is rounded up or down at random, so that a network of agents with two or three
    groups each still holds back the right share.
    """
    held = rng.permutation(measurements.groups) < int(share * measurements.groups + rng.random())
    return (
        measurements.select_groups(np.flatnonzero(~held)),
        measurements.select_groups(np.flatnonzero(held)),
    )
