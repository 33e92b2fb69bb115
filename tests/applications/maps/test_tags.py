"""Tags, whose ranges all go to anchors, against a search of the whole plane."""

import numpy as np
import pytest
from scipy.optimize import minimize

import dmsense_mpi as dm
from benchmarks.fields import star, tags_among_posts
from tests.support import CASES, codes
from tests.surveys import CORNERS, mapped, noisy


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


def short_walk(seed):
    steps = np.random.default_rng(seed).normal(0, 0.3, (100, 2))
    return noisy(star(CORNERS, steps.cumsum(axis=0) + np.array([10, 7])), 0.1, seed=seed)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mistake", [(0, 0), (0, 2), (3, 3)], ids=str)
def test_a_misplaced_anchor_is_not_taken_for_an_offset(mistake, seed):
    survey = short_walk(seed)
    survey.points[0] += mistake
    found = mapped(survey)
    assert codes(found) == ["anchors_contradict"] * any(mistake)
    assert "range_offset" not in found.summary


@pytest.mark.parametrize("unit", [1.0936, 1.3, 3.2808])
def test_another_unit_is_not_silently_taken_for_an_offset(unit):
    survey = short_walk(0)
    found = mapped(survey._replace(ranges=unit * survey.ranges))
    assert {"offset_or_scale", "anchors_contradict"} & {*codes(found)}


def test_a_large_offset_that_no_scale_explains_draws_no_warning():
    room = star(CORNERS, np.mgrid[1:20:2, 1:15:2].reshape(2, -1).T)
    found = mapped(noisy(room, 0.05, offset=1.2))
    assert (found.summary["range_offset"], codes(found)) == (pytest.approx(1.2, abs=0.02), [])


@pytest.mark.parametrize(("tags", "keys"), [(1, {"loss_scale": 0.1}), (2, {})])
@pytest.mark.parametrize("readings", [1, 10])
def test_one_blocked_path_among_a_few_is_set_aside(readings, tags, keys):
    posts = np.vstack([CORNERS, [[10, 0], [10, 15]]])
    for seed in range(3):
        survey = star(posts, np.random.default_rng(seed).uniform(1, 14, (tags, 2)))
        survey = noisy(survey._replace(pairs=survey.pairs.repeat(readings, axis=0)), 0.1, seed=seed)
        survey.ranges[:readings] += 4
        found = mapped(survey, **keys)
        assert np.abs(found.coordinates - survey.points).max() < 0.3
        assert (found.status, found.summary["outliers"]) == ("converged", readings)


def test_readings_that_share_an_error_neither_blame_the_anchors_nor_show_an_offset():
    for seed in range(4):
        once = noisy(star(CORNERS, np.array([[6, 5]])), 0.05, seed=seed)
        ranges = once.ranges.repeat(50) + np.random.default_rng(seed).normal(0, 0.02, 200)
        found = mapped(once._replace(pairs=once.pairs.repeat(50, axis=0), ranges=ranges))
        assert (codes(found), "range_offset" in found.summary) == ([], False)


@pytest.mark.parametrize("readings", [1, 10])
@pytest.mark.parametrize("detour", [0, 5.8])
def test_a_tag_that_a_blocked_path_could_have_mirrored_is_named(detour, readings):
    """Three of its anchors are in line, so only the blocked path tells its side."""
    posts = np.array([[0, 0], [10, 0], [20, 0], [10, 4]])
    survey = star(posts, np.array([[8, 9], [3, 6], [15, 7], [12, -5], [18, 3]]))
    survey = noisy(survey._replace(pairs=survey.pairs.repeat(readings, axis=0)), 0.03)
    survey.ranges[3 * readings : 4 * readings] += detour
    found = mapped(survey, loss_scale=0.03)
    assert ("loose_nodes" in codes(found)) == bool(detour)
    assert found.summary["loose_nodes"] == ["4"] * bool(detour)
