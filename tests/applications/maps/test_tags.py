"""Tags, whose ranges all go to anchors, against a search of the whole plane."""

import numpy as np
import pytest
from scipy.optimize import minimize

import dmsense_mpi as dm
from benchmarks.fields import star, tags_among_posts
from tests.support import CASES, codes
from tests.surveys import mapped, noisy


def test_a_tag_outside_its_four_posts():
    found = dm.run(CASES / "one_tag" / "experiment.yaml")
    assert found.coordinates[found.names.index("tag0")] == pytest.approx([11, 11], abs=1e-6)
    assert (found.status, codes(found)) == ("converged", [])


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 120), marks=pytest.mark.slow)])
def test_exact_ranges_place_every_tag(seeds):
    for survey in map(tags_among_posts, seeds):
        found = mapped(survey)
        assert (np.abs(found.coordinates - survey.points).max() < 1e-6, codes(found)) == (True, [])


TERMS = {
    "squared": lambda r, s: r**2,
    "soft_l1": lambda r, s: np.hypot(1, r / s) - 1,
    "auto": lambda r, s: np.log1p((r / s) ** 2),
}


@pytest.mark.parametrize("loss", TERMS)
def test_each_position_of_a_walk_is_at_its_best_minimum(loss):
    posts, turns = np.array([[0, 0], [30, 2], [15, 8], [8, -3], [22, -1]]), np.linspace(0, 9, 60)
    walk = [15, 0] + (3 + 5 * turns[:, None]) * np.column_stack([np.cos(turns), np.sin(turns)])
    survey = noisy(star(posts, walk), blocked=0.08)
    found = mapped(survey, loss=loss)
    offset, scale = (found.summary.get(key, 0) for key in ("range_offset", "loss_scale"))
    grid = np.mgrid[-50:80:0.5, -60:60:0.5].reshape(2, -1).T

    def cost(places, ranges):
        lengths = np.linalg.norm(places[..., None, :] - posts, axis=-1)
        return TERMS[loss](lengths + offset - ranges, scale).sum(axis=-1)

    for place, ranges in zip(found.coordinates[5:], survey.ranges.reshape(-1, 5), strict=True):
        best = minimize(cost, grid[cost(grid, ranges).argmin()], (ranges,))
        assert cost(place, ranges) <= best.fun * (1 + 1e-3)
