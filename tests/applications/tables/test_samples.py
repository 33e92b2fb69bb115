"""`operator: table`: the joint PCA of plain files, and each site's scores and filled table."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import dmsense_mpi as dm
from tests.support import codes, message, write_yaml
from tests.tabular import NAMED, SITES, as_csv, at_named_sites, frame, frames, patients, rms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WHOLE, HOLED = patients()
FEATURES = [f"f{n}" for n in range(8)]


def analysed(sites, *rank, **keys):
    return dm.solve([dm.measurements("table", **own) for own in sites], NAMED, *rank, **keys)


def plain_pca(table, count):
    standardized = (table - table.mean(axis=0)) / table.std(axis=0)
    _, values, axes = np.linalg.svd(standardized, full_matrices=False)
    axes = axes[:count].T * np.sign(axes[range(count), np.abs(axes[:count]).argmax(axis=1)])
    return (values**2 / np.sum(values**2))[:count], axes, standardized @ axes


def loadings(result):
    return np.column_stack([each for name, each in result.components.items() if "pc" in name])


def filled(site, features=FEATURES):
    return np.column_stack([site.imputed[name] for name in features])


@pytest.mark.parametrize("rank", [None, 5])
def test_without_holes_it_is_plain_pca(rank):
    result, (shares, axes, scores) = analysed(frames(WHOLE), rank), plain_pca(WHOLE, rank or 2)
    assert np.allclose(result.summary["explained_variance_ratio"], shares, atol=1e-9)
    assert np.allclose(loadings(result), axes, atol=1e-7)
    assert np.allclose(result.components["mean"], WHOLE.mean(axis=0), 1e-9)
    assert np.allclose(result.components["scale"], WHOLE.std(axis=0), 1e-9)
    assert np.allclose(np.vstack([s.scores for s in result.sites.values()]), scores, atol=1e-7)


def test_holes_are_filled_and_measured_cells_are_kept():
    result, (shares, axes, _), holes = analysed(frames(HOLED)), plain_pca(WHOLE, 2), np.isnan(HOLED)
    table = np.vstack([*map(filled, result.sites.values())])
    assert np.array_equal(table[~holes], HOLED[~holes])
    assert rms(((table - WHOLE) / WHOLE.std(axis=0))[holes]) < 0.45
    assert np.allclose(result.summary["explained_variance_ratio"], shares, atol=0.01)
    assert np.allclose(loadings(result), axes, atol=0.04) and not codes(result)


def test_columns_are_matched_by_name_and_a_site_may_lack_some():
    holed, sites = HOLED.copy(), frames(HOLED)
    holed[60:120, 3] = np.nan
    del sites[1]["f3"]
    sites[2] = {name.upper(): sites[2][name] for name in ["patient", *FEATURES[::-1]]}
    result, expected = analysed(sites), analysed(frames(holed))
    assert np.allclose(loadings(result), loadings(expected), atol=1e-8)
    assert [[*result.sites[n].imputed] for n in range(3)] == [[*own] for own in sites]
    assert np.allclose(filled(result.sites[2], map(str.upper, FEATURES)), filled(expected.sites[2]))


def test_a_slip_of_the_decimal_point_is_listed_and_bends_no_component():
    slipped = WHOLE.copy()
    slipped[70, 2] *= 100
    result = analysed(frames(slipped))
    assert [(*own.outliers["i"], *own.outliers["j"]) for own in result.sites.values()] == [
        (),
        ("patient0070", "f2"),
        (),
    ]
    assert np.allclose(loadings(result), plain_pca(WHOLE, 2)[1], atol=0.01)


def test_a_constant_an_empty_and_a_yes_or_no_feature_do_no_harm():
    sites = frames(WHOLE)
    for own in sites:
        own |= {"one": np.ones(60), "none": np.full(60, np.nan), "rare": 1.0 * (np.arange(60) < 3)}
    result = analysed(sites)
    assert np.allclose(loadings(result)[:8, :2], plain_pca(WHOLE, 2)[1], atol=0.02)
    assert not loadings(result)[8:10].any() and result.summary["outliers"] == 0
    assert np.isnan(result.sites[0].imputed["none"]).all()


@pytest.mark.parametrize("values", [[0.0] * 180, [0.0, np.nan] * 90, [0.011] + [np.nan] * 179])
def test_a_feature_of_one_value_is_filled_with_it_and_has_no_variance(values):
    result = analysed(frames(np.column_stack([WHOLE, values])))
    assert np.allclose(result.summary["explained_variance_ratio"], plain_pca(WHOLE, 2)[0])
    assert (result.sites[2].imputed["f8"] == values[0]).all()


def test_the_long_tails_of_skewed_features_count_as_measured():
    skewed = np.exp(0.6 * (WHOLE - WHOLE.mean(axis=0)) / WHOLE.std(axis=0))
    result = analysed(frames(skewed), 2)
    assert result.summary["outliers"] > 5 and not codes(result)
    whole = np.isclose(result.components["scale"], skewed.std(axis=0), 1e-9)
    assert whole.sum() >= 6  # a feature's very largest value may lie apart
    assert np.allclose(result.summary["explained_variance_ratio"], plain_pca(skewed, 2)[0], 0.1)


def test_a_group_of_far_values_is_left_out_with_a_warning():
    table = WHOLE.copy()
    table[::20, 2] += 30 * WHOLE[:, 2].std()
    result = analysed(frames(table))
    assert "5% of f2" in message(result, "many_outliers")
    assert np.allclose(loadings(result), plain_pca(WHOLE, 2)[1], atol=0.02)


def test_a_feature_in_other_units_at_one_site_is_named():
    sites = frames(HOLED)
    sites[2]["f4"] = 18 * sites[2]["f4"]
    assert "f4 at agent 2 (trondheim)" in message(analysed(sites), "feature_differs")


def test_features_with_nearly_the_same_name_are_named():
    sites = frames(HOLED)
    sites[2]["f_4"] = sites[2].pop("f4")
    assert "f4 and f_4" in message(analysed(sites), "similar_names")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"ridge": 1}, "a number in solver.ridge"), ({"method": "dgd2", "rank": 2}, "dgd2")],
)
def test_what_it_cannot_do_is_refused_by_name(keys, cause):
    with pytest.raises(dm.InputError, match=f"operator: table does not go with .*{cause}"):
        analysed(frames(HOLED), **keys)


SMALL = frame(np.array([[1.5, 20, np.nan], [2.5, np.nan, 300], [np.nan, 40, 100], [4.5, 10, 200]]))
CLEAN = as_csv(SMALL)
SAVED = {
    "semicolons": as_csv(SMALL, ";").replace(".", ","),
    "tabs": as_csv(SMALL, "\t"),
    "spaces": as_csv(SMALL, " ", "NA"),
    "r": as_csv(SMALL, hole="NA").replace("patient,", '"",'),
    "r-without-a-corner": re.sub(r"([pf]\w+)", r'"\1"', as_csv(SMALL, " ", "NA")[8:]),
    "stata": as_csv(SMALL, hole="."),
    "title": f"Patients, as of May\n\n{CLEAN}\n\n",
    "empty-rows": CLEAN.replace("\n", "\n,,,\n"),
    "trailing-commas": CLEAN.replace("\n", ",\n"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
}


def columns_of(share):
    return share.sheet.names.tolist(), {f: share.sheet.columns[f] for f in share.sheet.features}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_users_save_it_reads_like_a_clean_one(save, read, text):
    expected = SMALL["patient"].tolist(), {name: SMALL[name] for name in FEATURES[:3]}
    np.testing.assert_equal(columns_of(read(save("t.csv", text), "table")), expected)


@pytest.mark.parametrize("form", ["xlsx", "parquet"])
def test_so_does_one_of_a_data_frame(tmp_path, save, read, form):
    table, path = pd.DataFrame(SMALL), tmp_path / f"t.{form}"
    table.to_excel(path, index=False) if form == "xlsx" else table.to_parquet(path)
    clean = columns_of(read(save("t.csv", CLEAN), "table"))
    np.testing.assert_equal(columns_of(read(path, "table")), clean)
    np.testing.assert_equal(columns_of(dm.measurements("table", **table)), clean)


@pytest.mark.parametrize(
    ("header", "columns", "names", "features"),
    [
        ("age,a,b", None, ["0", "1"], ["age", "a", "b"]),
        ("Patient ID,a,b", None, ["17", "4"], ["a", "b"]),
        ("a,b,patient_id", None, ["2", "1"], ["a", "b"]),
        ("bed,a,b", {"i": "bed"}, ["17", "4"], ["a", "b"]),
        ("bed,a,b", {"bed": None}, ["0", "1"], ["a", "b"]),
        ("id,1990,2020", None, ["17", "4"], ["1990", "2020"]),
        ("town,2019,2020", {"i": 0}, ["17", "4"], ["2019", "2020"]),
    ],
)
def test_which_column_holds_the_ids(save, read, header, columns, names, features):
    path = save("t.csv", f"{header}\n17,5,2\n4,3,1\n")
    found, values = columns_of(read(path, "table", columns=columns))
    assert (found, [*values]) == (names, features)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,a,sex\np,1,f\nq,2,m\n", r"'sex' holds text.*\{sex: null\}"),
        ("id,a,b\np,1,2\nq,<5,3\nr,2,2\n", "row 3.*<5"),
        ("id,a,A\np,1,2\nq,2,3\n", "two columns are called"),
        ("id,a,b\np,1,2\np,2,3\n", "row 2 and row 3 have the same id"),
        ("p,56,79,170\nq,41,66,181\n", "no row names the columns"),
        ("id,a,b\np,1,2\nq,2,3\nTotal,3,5\n", "row 4 is called 'Total'"),
        ("mrn,a\n" + "".join(f"{n * 37 % 101},2.5\n" for n in range(12)), r"ids.*\{i: mrn\}"),
        ("id,a,b\np,1,inf\nq,2,3\n", "inf"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(save, read, text, cause):
    with pytest.raises(dm.InputError, match=cause):
        read(save("t.csv", text), "table")


@pytest.fixture
def finished(tmp_path, command):
    """A run on files in which one site has a column of text, and an id like a formula."""
    sites = frames(HOLED)
    sites[0]["patient"] = np.array(["=1+1", *sites[0]["patient"][1:]])
    sites[0]["ward"] = np.tile(["east", "007"], 30)
    for name, own in zip(SITES, sites, strict=True):
        (tmp_path / f"{name}.csv").write_text(as_csv(own))
    data = {"operator": "table", "files": "{name}.csv", "columns": {"ward": None}}
    config = write_yaml(tmp_path / "e.yaml", at_named_sites(tmp_path, data))
    assert "explained variance" in command("run", config, "--backend", "local", "--out", "out")
    return sites


def test_a_sites_folder_has_its_table_in_the_inputs_layout(tmp_path, finished):
    text = (tmp_path / "out/sites/agent0/imputed.csv").read_text()
    table, expected = pd.read_csv(io.StringIO(text), dtype={"ward": str}), analysed(frames(HOLED))
    assert [*table] == [*finished[0]] and table["ward"].tolist() == finished[0]["ward"].tolist()
    assert "\n=" not in text and np.allclose(table[FEATURES], filled(expected.sites[0]))
    own = dm.load(tmp_path / "out/sites/agent0")
    assert own.names[0] == own.imputed["patient"][0] == "=1+1"
    assert np.allclose(own.scores, expected.sites[0].scores)


def test_the_plot_shows_the_explained_variance_and_the_loadings(finished, plotted):
    (shares, cells, _), result = plotted("out").axes, dm.load("out")
    assert [bar.get_height() for bar in shares.patches] == result.summary[
        "explained_variance_ratio"
    ]
    assert np.array_equal(cells.images[0].get_array(), loadings(result))
    assert [label.get_text() for label in cells.get_yticklabels()] == FEATURES


def test_a_pooled_file_is_split_by_rows(tmp_path, command):
    (tmp_path / "all.csv").write_text(as_csv(frame(WHOLE)))
    command("split", "all.csv", "--operator", "table", "--agents", 3, "--out", "sites")
    data = {"operator": "table", "files": str(tmp_path / "sites/agent{agent}.csv")}
    result = dm.run(at_named_sites(tmp_path, data))
    assert np.allclose(loadings(result), plain_pca(WHOLE, 2)[1], atol=1e-7)
    assert sorted(n for own in result.sites.values() for n in own.names) == [
        *frame(WHOLE)["patient"]
    ]


def test_after_a_loss_the_components_are_those_of_the_others(tmp_path):
    analysed(frames(WHOLE), out=tmp_path, iterations=5)
    result = analysed(frames(WHOLE), out=tmp_path, resume=True, without="trondheim")
    assert np.allclose(loadings(result), plain_pca(WHOLE[:120], 2)[1], atol=1e-7)
    assert [*dm.load(tmp_path).sites] == [0, 1]
