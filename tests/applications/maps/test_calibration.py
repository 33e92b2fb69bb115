"""`loss: auto` on maps: outliers, an offset and negative ranges, against SciPy."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import dmsense_mpi as dm
from benchmarks.fields import from_the_truth, square, star
from tests.support import CASES, codes, read_csv
from tests.surveys import FIELD, exact, lengths, mapped, noisy, ranges_of

DELAYED = noisy(FIELD, 0.05, offset=0.3, blocked=0.1)


def scipys(survey, scale=None, offset=False, weight=1.0):
    """Its points and its offset, from the truth: under the Cauchy loss, if there is a scale."""
    free = ~np.isin(np.arange(len(survey.points)), survey.anchors)

    def placed(x):
        points = survey.points.astype(float)
        points[free] = x[1:].reshape(-1, 2)
        return points

    def residuals(x):
        return np.sqrt(weight) * (lengths(placed(x), survey.pairs) + offset * x[0] - survey.ranges)

    start, loss = np.append(0, survey.points[free]), "cauchy" if scale else "linear"
    fit = least_squares(residuals, start, loss=loss, f_scale=scale or 1, ftol=1e-12)
    return placed(fit.x), fit.x[0]


@pytest.mark.parametrize("seed", range(4))
def test_clean_ranges_keep_the_plain_least_squares_fit(seed):
    survey = noisy(square(40, seed, anchors=5, reach=28), seed=seed)
    found = mapped(survey)
    assert not {"loss_scale", "range_offset"} & found.summary.keys()
    assert np.abs(found.coordinates - scipys(survey)[0]).max() < 1e-4


def test_exact_ranges_get_neither_a_scale_nor_an_offset():
    assert not {"loss_scale", "range_offset"} & mapped(exact(FIELD)).summary.keys()


def test_blocked_paths_get_the_cauchy_fit_at_twice_the_noise():
    found = mapped(FIELD)
    assert found.summary["loss_scale"] == pytest.approx(0.4, rel=0.35)
    assert np.abs(found.coordinates - scipys(FIELD, found.summary["loss_scale"])[0]).max() < 1e-3
    assert FIELD.error(found.coordinates) < FIELD.error(from_the_truth(FIELD))
    assert (codes(found), "range_offset" in found.summary) == ([], False)


def test_one_wrong_range_is_enough():
    survey = noisy(FIELD, 0.05)
    clean = mapped(survey)
    survey.ranges[0] += 3
    found = mapped(survey)
    assert "loss_scale" in found.summary
    assert np.abs(found.coordinates - clean.coordinates).max() < 0.05


def test_a_lighter_range_has_a_wider_scale():
    weight = np.where(np.arange(len(FIELD.ranges)) % 2, 1.0, 25.0)
    survey = noisy(FIELD, 0.25 / np.sqrt(weight), blocked=0.1)
    found = mapped(survey, ranges_of(survey, weight=weight))
    reference, _ = scipys(survey, found.summary["loss_scale"], weight=weight / weight.mean())
    assert np.abs(found.coordinates - reference).max() < 1e-3


def test_ranges_that_all_read_too_short(tmp_path):
    found = dm.run(CASES / "short_ranges" / "experiment.yaml", out=tmp_path)
    tags = read_csv(CASES / "short_ranges" / "tags.csv")
    errors = found.coordinates[[found.names.index(f"tag{k}") for k in range(len(tags))]]
    errors -= np.column_stack([tags["x"], tags["y"]])
    assert (found.status, codes(found)) == ("converged", [])
    assert found.summary["range_offset"] == pytest.approx(-0.1, abs=0.005)
    assert np.sqrt(np.square(errors).sum(axis=1).mean()) == pytest.approx(0.053, abs=0.001)
    assert abs(read_csv(tmp_path / "residuals" / "agent0.csv")["residual"].mean()) < 1e-6


@pytest.mark.parametrize("keys", [{}, {"gossip": "chebyshev", "agents": 3}], ids=str)
def test_an_offset_beside_blocked_paths_is_scipys_joint_fit(keys):
    found = mapped(DELAYED, **keys)
    points, offset = scipys(DELAYED, found.summary["loss_scale"], offset=True)
    assert found.summary["range_offset"] == pytest.approx(offset, abs=1e-4)
    assert (np.abs(found.coordinates - points).max() < 1e-3, codes(found)) == (True, [])
    assert found.estimate.shape == FIELD.points.shape


def test_an_offset_needs_no_anchors():
    found = mapped(DELAYED, anchors=None, space="auto")
    assert found.summary["range_offset"] == pytest.approx(0.3, abs=0.03)
    assert DELAYED._replace(anchors=[]).error(found.coordinates) < 0.06


@pytest.mark.parametrize(
    "keys",
    [{"loss": "squared"}, {"loss": "soft_l1"}, {"method": "tracking", "iterations": 5}],
    ids=str,
)
def test_another_loss_or_method_fits_no_offset(keys):
    assert "range_offset" not in mapped(DELAYED, **keys).summary


def test_an_offset_does_not_explain_points_in_space_away():
    points = np.random.default_rng(0).random((30, 3))
    pairs = np.column_stack(np.triu_indices(30, 1))
    survey = FIELD._make((points[:, :2], pairs, lengths(points, pairs), []))
    assert "range_offset" not in mapped(survey).summary


def test_the_offset_gets_an_error_bar():
    room = star(
        np.mgrid[:21:20, :21:20].reshape(2, -1).T, np.mgrid[1:20:3, 1:20:3].reshape(2, -1).T
    )
    found = mapped(noisy(room, 0.05, offset=0.2), uncertainty={"resamples": 60})
    bar = found.summary["uncertainty"]["range_offset"]
    assert bar["std"] == pytest.approx(0.05 / np.sqrt(len(room.ranges)), rel=0.4)
    assert bar["low"] < found.summary["range_offset"] < bar["high"]


@pytest.mark.parametrize("share", [0.1, 0.4, 0.6, 0.95])
def test_a_resumed_search_ends_with_the_same_bits(tmp_path, share):
    whole = mapped(DELAYED)
    mapped(DELAYED, out=tmp_path, iterations=int(share * whole.summary["iterations"]))
    found = mapped(DELAYED, out=tmp_path, resume=True, iterations=1000)
    assert (found.coordinates == whole.coordinates).all()
    for key in "iterations", "range_offset", "loss_scale":
        assert found.summary[key] == whole.summary[key]


def test_a_slightly_negative_range_is_noise(tmp_path):
    found = dm.run(CASES / "negative_range" / "experiment.yaml", out=tmp_path)
    assert (found.status, codes(found)) == ("converged", [])
    assert np.linalg.norm(found.coordinates[found.names.index("tag0")]) < 0.1
    assert read_csv(tmp_path / "residuals" / "agent0.csv")["distance"][0] == pytest.approx(-0.04)


def test_a_tag_on_its_anchor_comes_to_rest_under_an_offset():
    posts = np.mgrid[:21:20, :21:20].reshape(2, -1).T
    survey = noisy(star(posts, np.mgrid[:21:4, :21:4].reshape(2, -1).T), 0.05, offset=0.3)
    found = mapped(survey)
    assert (found.status, survey.error(found.coordinates) < 0.07) == ("converged", True)
    assert found.summary["iterations"] < 200


@pytest.mark.parametrize(
    ("value", "words"), [(-3, "negative by more than noise"), (-1, "for a range that failed")]
)
def test_a_negative_range_that_is_no_noise_is_refused(value, words):
    with pytest.raises(dm.InputError, match=words):
        dm.measurements("distances", i=[0, 0, 1], j=[1, 2, 2], distance=[40.5, 50.2, value])


def test_the_diagonal_of_a_matrix_of_distances_does_not_hold_the_offset_back():
    pairs = np.vstack([DELAYED.pairs, np.arange(80).repeat(2).reshape(-1, 2)])
    found = mapped(DELAYED._replace(pairs=pairs, ranges=np.append(DELAYED.ranges, np.zeros(80))))
    offset = mapped(DELAYED).summary["range_offset"]
    assert found.summary["range_offset"] == pytest.approx(offset, abs=2e-3)


def test_an_offset_is_found_where_the_tags_absorb_most_of_it():
    rng = np.random.default_rng(0)
    survey = noisy(
        star(rng.uniform(0, 20, (7, 2)), rng.uniform(20, 30, (10, 2))), 0.002, offset=0.5
    )
    assert mapped(survey).summary["range_offset"] == pytest.approx(0.5, abs=0.05)


def test_nodes_that_all_lie_in_one_place_come_to_rest():
    survey = FIELD._make((np.zeros((3, 2)), np.array([[0, 1], [1, 2], [0, 2]]), np.zeros(3), []))
    found = mapped(survey, iterations=100)
    assert (found.status, np.abs(found.coordinates).max() < 1e-9) == ("converged", True)
