"""Small surveys, and the product's maps of them."""

import warnings

import networkx as nx
import numpy as np

import dmsense_mpi as dm
from benchmarks.fields import NOISE, square

FIELD = square(80, 0, anchors=6, reach=24)
CORNERS = np.array([[0, 0], [20, 0], [20, 15], [0, 15.0]])
ROBUST = {"loss": "soft_l1", "loss_scale": NOISE}


def lengths(points, pairs):
    return np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)


def exact(survey):
    return survey._replace(ranges=lengths(survey.points, survey.pairs))


def noisy(survey, noise=NOISE, offset=0.0, blocked=0.0, seed=0):
    """With new ranges: normal noise, an offset, and a share that is 1 to 10 too long."""
    rng, count = np.random.default_rng(seed), len(survey.pairs)
    errors = rng.normal(offset, noise, count)
    errors += (rng.random(count) < blocked) * rng.uniform(1, 10, count)
    return survey._replace(ranges=np.maximum(lengths(survey.points, survey.pairs) + errors, 0))


def only(survey, kept):
    return survey._replace(pairs=survey.pairs[kept], ranges=survey.ranges[kept])


def anchors_of(survey):
    return {int(row): survey.points[row].tolist() for row in survey.anchors}


def ranges_of(survey, **columns):
    i, j = survey.pairs.T
    return dm.measurements("distances", i=i, j=j, distance=survey.ranges, **columns)


def mapped(survey, data=None, agents=2, **keys):
    """The result, whose warnings are left to its summary."""
    frame = {"space": survey.points.shape[1], "anchors": anchors_of(survey) or None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return dm.solve(
            data or ranges_of(survey), nx.path_graph(agents), **frame | {"log_every": 1000} | keys
        )
