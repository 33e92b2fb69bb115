"""What a map costs, in iterations and in bytes, and that it is right all the same."""

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.fields import c_shaped, cube, from_the_truth, square, strip
from benchmarks.localization import in_strips
from tests.surveys import mapped, noisy


def by_strip(survey, agents=2):
    return [dm.measurements("distances", **own) for own in in_strips(survey, agents)]


@pytest.mark.parametrize("deal", [by_strip, lambda survey: None], ids=["by strip", "in turn"])
@pytest.mark.parametrize("nodes", [500, 4000])
def test_a_field_takes_tens_of_iterations_at_any_size(nodes, deal):
    survey = square(nodes, 0, reach=20)
    found = mapped(survey, deal(survey))
    assert (found.status, survey.error(found.coordinates) < 0.3) == ("converged", True)
    assert found.summary["iterations"] < 100
    gradient = 2 * survey.points.nbytes  # that of one sum between two agents
    assert found.summary["bytes_sent"] < 200 * gradient


@pytest.mark.parametrize("shape", [cube, c_shaped, strip])
def test_a_descent_is_as_short_in_space_and_on_other_shapes(shape):
    survey = noisy(shape(1000, 3))
    found = mapped(survey, init=survey.points + 0.5 * np.sin(survey.points[:, ::-1] / 40))
    assert found.status == "converged" and found.summary["iterations"] < 120
    assert found.summary["residual_rms"] < 0.2


def test_a_flat_field_is_not_searched_in_space():
    found = mapped(square(300, 0, reach=20), anchors=None, space="auto")
    assert (found.coordinates.shape[1], found.summary["iterations"] < 250) == (2, True)


@pytest.mark.parametrize(("nodes", "seed"), [(200, 1000), (211, 1102), (270, 1111), (429, 1009)])
def test_an_arm_that_is_flipped_at_a_narrow_neck_is_turned_back(nodes, seed):
    survey = c_shaped(nodes, seed)
    found = mapped(survey, by_strip(survey))
    assert survey.error(found.coordinates) < 1.5 * survey.error(from_the_truth(survey))


@pytest.mark.parametrize("agents", [1, 5])
def test_the_start_does_not_depend_on_how_the_ranges_are_dealt(agents):
    survey = square(120, 0, reach=24)
    start = mapped(survey, agents=agents, anchors=None, method="tracking", iterations=0).estimate
    alone = mapped(survey, by_strip(survey), anchors=None, method="tracking", iterations=0).estimate
    assert np.abs(start - alone).max() < 1e-9
    assert survey._replace(anchors=[]).error(start) < 1.5
