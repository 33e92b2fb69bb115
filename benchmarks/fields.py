"""Random surveys with a known map, and the best that SciPy does when it starts from that."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import least_squares
from scipy.sparse import csr_array
from scipy.spatial import KDTree

DENSITY = 0.02  # nodes to the square metre
REACH = 18.0  # of a radio, in metres: about 20 neighbours
NOISE, BLOCKED = 0.2, 0.1  # in metres; and the share of ranges that are 1 to 10 m too long
ANCHORS = 10


class Survey(NamedTuple):
    points: np.ndarray
    pairs: np.ndarray
    ranges: np.ndarray
    anchors: np.ndarray  # their indices

    def error(self, found: np.ndarray) -> float:
        """The RMS distance from the true points: with no anchors, after the best alignment."""
        points = self.points
        if not len(self.anchors):
            found, points = (each - each.mean(axis=0) for each in (found, points))
            found = found @ orthogonal_procrustes(found, points)[0]
        return float(np.linalg.norm(found - points) / np.sqrt(len(points)))


def square(nodes: int, seed: int, anchors: int = ANCHORS, reach: float = REACH) -> Survey:
    rng = np.random.default_rng(seed)
    return _ranged(rng.random((nodes, 2)) * np.sqrt(nodes / DENSITY), rng, anchors, reach)


def c_shaped(nodes: int, seed: int, anchors: int = ANCHORS, reach: float = REACH) -> Survey:
    """A square without a bay that is half as wide, and three quarters as deep."""
    rng = np.random.default_rng(seed)
    points = rng.random((4 * nodes, 2))
    points = points[(points[:, 0] < 0.25) | (np.abs(points[:, 1] - 0.5) > 0.25)][:nodes]
    return _ranged(points * np.sqrt(nodes / DENSITY / 0.625), rng, anchors, reach)


def strip(nodes: int, seed: int) -> Survey:
    """A road that is 50 m wide, and runs along neither axis."""
    rng = np.random.default_rng(seed)
    points = rng.random((nodes, 2)) * [nodes / DENSITY / 50, 50]
    return _ranged(points @ [[0.6, 0.8], [-0.8, 0.6]], rng, ANCHORS, REACH)


def cube(nodes: int, seed: int) -> Survey:
    """In space, with about 30 neighbours to a node inside."""
    rng = np.random.default_rng(seed)
    return _ranged(rng.random((nodes, 3)) * REACH * (nodes / 7) ** (1 / 3), rng, ANCHORS, REACH)


def chain(nodes: int, seed: int, reach: float) -> Survey:
    """A wandering chain in space with a protein's links of 3.8, and exact distances in reach."""
    rng = np.random.default_rng(seed)
    links = [rng.standard_normal(3)]
    for _ in range(nodes - 1):
        links.append(0.5 * links[-1] / np.linalg.norm(links[-1]) + rng.standard_normal(3))
    points = np.cumsum(3.8 * np.array(links) / np.linalg.norm(links, axis=1)[:, None], axis=0)
    return Survey(points, *_near(points, reach), np.zeros(0, int))


def tags_among_posts(seed: int) -> Survey:
    """4 to 6 anchors in a room, and 1 to 5 tags in or around it with exact ranges to each."""
    rng = np.random.default_rng(seed)
    posts, tags = rng.integers(4, 7), rng.integers(1, 6)
    return star(rng.uniform(0, 20, (posts, 2)), rng.uniform(-5, 25, (tags, 2)))


def star(posts: np.ndarray, tags: np.ndarray) -> Survey:
    """The posts are the anchors and come first. Each tag has an exact range to each."""
    points, (tag, post) = np.vstack([posts, tags]), np.indices((len(tags), len(posts)))
    pairs = np.column_stack([len(posts) + tag.ravel(), post.ravel()])
    ranges = np.linalg.norm(tags[:, None] - posts, axis=2).ravel()
    return Survey(points, pairs, ranges, np.arange(len(posts)))


def from_the_truth(survey: Survey) -> np.ndarray:
    return fitted(survey, NOISE)


def fitted(survey: Survey, scale: float, **options: Any) -> np.ndarray:
    """SciPy's soft-L1 fit of the lengths with the anchors held, started at the survey's points."""
    points, (i, j), space = survey.points, survey.pairs.T, survey.points.shape[1]
    free = np.repeat(~np.isin(np.arange(len(points)), survey.anchors), space)

    def placed(x: np.ndarray) -> np.ndarray:
        flat = points.flatten()
        flat[free] = x
        return flat.reshape(points.shape)

    def residuals(x: np.ndarray) -> np.ndarray:
        return np.linalg.norm(placed(x)[i] - placed(x)[j], axis=1) - survey.ranges

    def jacobian(x: np.ndarray) -> csr_array:
        spans = placed(x)[i] - placed(x)[j]
        spans /= np.linalg.norm(spans, axis=1)[:, None]
        columns = (space * survey.pairs[:, :, None] + np.arange(space)).ravel()
        rows = np.repeat(np.arange(len(i)), 2 * space)
        values = np.hstack([spans, -spans]).ravel()
        return csr_array((values, (rows, columns)), (len(i), points.size))[:, free]

    fit = least_squares(
        residuals, points.ravel()[free], jacobian, loss="soft_l1", f_scale=scale, **options
    )
    return placed(fit.x)


def _near(points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.unique(KDTree(points).query_pairs(reach, output_type="ndarray"), axis=0)
    return pairs, np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)


def _ranged(points: np.ndarray, rng: np.random.Generator, anchors: int, reach: float) -> Survey:
    pairs, lengths = _near(points, reach)
    detours = (rng.random(len(pairs)) < BLOCKED) * rng.uniform(1, 10, len(pairs))
    ranges = np.abs(lengths + NOISE * rng.standard_normal(len(pairs)) + detours)
    return Survey(points, pairs, ranges, rng.choice(len(points), anchors, replace=False))
