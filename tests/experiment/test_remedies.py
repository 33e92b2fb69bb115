"""Every setting that a warning recommends is accepted, whatever else the experiment has."""

import re
from contextlib import suppress

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, noisy_state
from dmsense_mpi.experiment.schema import KEYS
from tests.support import ROOT, dense_problem, measured

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary

REMEDY = re.compile(r"(?:[Ss]et|[Uu]se|with) (?:solver|data)\.(\w+): (\w+)")
SETTING = re.compile(r"\b((?:solver|data|network|log|uncertainty)\.[a-z_.]*[a-z])(?=: \w)")
RNG = np.random.default_rng(0)


def thin_table(count):
    i, j = np.append(RNG.integers(1, 8, count), 0), RNG.integers(6, size=count + 1)
    return dm.measurements("entries", i=i, j=j, value=RNG.normal(size=count + 1), shape=(8, 6))


def ranges(unit=1.0, outlier=0.0):
    points, (i, j) = RNG.random((15, 2)), np.triu_indices(15, 1)
    lengths = np.linalg.norm(points[i] - points[j], axis=1) + outlier * (i + j == 1)
    parts = (slice(0, None, 2), 1.0), (slice(1, None, 2), unit)
    return [dm.measurements("distances", i=i[s], j=j[s], distance=u * lengths[s]) for s, u in parts]


def loud():
    (a, y), other = dense_problem([40] * 2)[1]
    return measured([(1e3 * a, 1e3 * y), other])


def unmeetable():
    return dm.measurements("entries", i=[0, 1, 0], j=[0, 1, 1], value=[1, 1, 2], exact=[1, 1, 1])


# For each code, data and keys that draw it.
CAUSES = {
    "thin_rows": [(thin_table(count), {"rank": 2, "ridge": 0}) for count in (120, 15)],
    "counts_under_squared_loss": [
        (
            as_measurements(drawn_counts(noisy_state(2, 0.9)[1], 200, 0)),
            {"rank": 2, "loss": "squared"},
        )
    ],
    "scale_imbalance": [(loud(), {"rank": 2}), (ranges(unit=1e3), {"space": 2})],
    "rank_too_low": [(measured(dense_problem([200] * 2)[1]), {"rank": 1, "iterations": 400})],
    "outliers_pull": [(ranges(outlier=3), {"space": 2, "iterations": 400})],
    "exact_violated": [(unmeetable(), {"rank": 2})],
}
BESIDE = [
    {},
    {"loss": "soft_l1"},
    {"uncertainty": {"resamples": 2}},
    {"balance": True},
    {"ridge": 0.01},
    {"method": "tracking", "compression": {"bits": 16}},
    {"method": "dgd2", "init": np.ones((6, 1))},
]


def followed(text, keys):
    """The keys after all that a message says to set and to remove."""
    settings = {key: {"true": True}.get(value, value) for key, value in REMEDY.findall(text)}
    settings |= {"ridge": 1} if "solver.ridge to a number" in text else {}
    removed = re.findall(r"[a-z]+(?= and|\.$)", text.partition("For that, remove ")[2])
    return {key: value for key, value in keys.items() if key not in removed} | settings


@pytest.mark.parametrize("code", CAUSES)
def test_each_remedy_is_accepted(code):
    tried = 0
    for (data, own), beside in ((cause, keys) for cause in CAUSES[code] for keys in BESIDE):
        keys, summary = {"iterations": 30} | own | beside, {"warnings": [], "warning_codes": []}
        with suppress(dm.InputError):  # not all of these go together
            summary = dm.solve(data, nx.path_graph(2), **keys).summary
        for each, text in zip(summary["warning_codes"], summary["warnings"], strict=True):
            if (changed := followed(text, keys)).keys() - keys.keys() or REMEDY.search(text):
                dm.solve(data, nx.path_graph(2), **changed | {"iterations": 1})
                tried += each == code
    assert tried


def test_every_setting_in_any_message_is_a_key():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "dmsense_mpi").rglob("*.py"))
    texts = re.findall(r'"([^"\n]*)"', re.sub(r'"\s+f?"', "", sources))
    named = {key for text in texts for key in SETTING.findall(text)}
    assert len(named) > 5
    assert named <= set(KEYS)
