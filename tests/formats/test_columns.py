"""Which column holds what: by the usual headers, by `data.columns`, and in large files."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dmsense_mpi as dm
from dmsense_mpi.formats import columns
from tests.support import write_yaml

RATINGS = {"i": ["u1", "u1", "u2"], "j": ["m1", "m2", "m1"], "value": [1.0, 2.0, 3.0]}
CLEAN = dm.measurements("entries", **RATINGS).fingerprint()
FRAME = pd.DataFrame(RATINGS)
ROWS = "u1,m1,1,881250949\nu1,m2,2,891717742\nu2,m1,3,878887116\n"


@pytest.fixture(params=[False, True], ids=["small", "as if large"])
def either_size(request, monkeypatch):
    monkeypatch.setattr(columns, "BULK", 0 if request.param else columns.BULK)


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,rating,timestamp",
        "User ID,item_id,Rating (stars),t",
        "user,item,rating,row",
        "row,col,value,t",
    ],
)
def test_the_usual_headers_of_a_table_are_read(save, read, header, either_size):
    assert read(save("ratings.dat", f"{header}\n{ROWS}"), "entries").fingerprint() == CLEAN


@pytest.mark.parametrize("header", ["from,to,distance", "Source,Target,Range (m)"])
def test_the_usual_headers_of_ranges_are_read(save, read, header):
    found = read(save("r", f"Ranges from one to the other\n{header}\na,b,2\n"), "distances")
    assert (found.y.tolist(), found.unit) == ([4], "m" * ("(" in header))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        (f"Who,What,Stars,value\n{ROWS}", {"i": "who", "j": "What", "value": "stars"}),
        (f"user,item,stars,weight\n{ROWS}", {"value": "stars", "weight": None}),
        (ROWS.replace(",", "\t"), {"i": 0, "j": 1, "value": 2}),
        ("7;1,0;m1;u1\n7;2,0;m2;u1\n7;3,0;m1;u2\n", {"i": 3, "j": 2, "value": 1}),
        (f"May 2024\na,b,c,d\n{ROWS}", {"i": 0, "j": 1, "value": 2}),
    ],
)
def test_columns_are_chosen_by_name_or_by_position(save, read, text, given, either_size):
    assert read(save("u.data", text), "entries", columns=given).fingerprint() == CLEAN


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("a,b,c\n", None, r"such as i,j,value above the data, or set data.columns\.$"),
        ("user,item,row,col,rating\n", None, "set data.columns"),
        ("user,item,rating,y\n", None, "both 'rating' and 'y' could be value"),
        (f"u0,m0,<0.5,1\n{ROWS}", {"i": 0, "j": 1, "value": 2}, "row 1: value is '<0.5'"),
        (f"0,1,2,3\n{ROWS}", {"i": 0, "j": 1, "value": 2}, "the header that pandas gives"),
        ("i,j,value,note\nu0,b1,3,78\n", {"weight": None}, "may be the decimals"),
        ("user,item,rating\n", {"value": "stars"}, "no row names stars"),
        ("user,item,rating\n", {"valeu": "rating"}, "Did you mean 'value'"),
        ("user,item,rating\n", {"distance": "rating"}, "unknown name 'distance'"),
        ("user,item,rating\n", {"i": 0, "j": "item"}, "mixes names and positions"),
        (ROWS, {"i": 0, "j": 0, "value": 2}, "one column for two things"),
        (ROWS, {"i": 0, "j": 1, "value": 4}, "at the positions of data.columns"),
        (f"u0,m0,NA,1\n{ROWS}", {"i": 0, "j": 1, "value": 2}, "row 1: value is 'NA'"),
        ("user,item,rating\nu1,m1,good\n", None, "row 2: rating is 'good'"),
    ],
)
def test_columns_that_are_not_there_are_refused(save, read, text, given, message, either_size):
    with pytest.raises(dm.InputError, match=message):
        read(save("r.csv", text), "entries", columns=given)


def test_arrays_are_chosen_too(save, read, archive, hermitian):
    matrices, y, given = hermitian(4, 3), np.arange(4.0), {"A": "sensing", "y": "seen"}
    expected = dm.measurements("dense", A=matrices, y=y).fingerprint()
    arrays = {"sensing": matrices, "seen": y, "y": -y}
    assert read(save(archive, **arrays), "dense", columns=given).fingerprint() == expected
    assert dm.measurements("dense", columns=given, **arrays).fingerprint() == expected
    with pytest.raises(dm.InputError, match=r"data.columns asks for sensing, seen, but found"):
        read(save(archive, A=matrices, y=y), "dense", columns=given)


def test_a_data_frame_with_the_usual_header_is_measurements():
    frame = FRAME.set_axis(["userId", "movieId", "rating"], axis=1).assign(timestamp=5)
    data = dm.measurements("entries", **frame)
    assert data.fingerprint() == CLEAN
    with pytest.raises(dm.InputError, match=r"with no data.shape they would be one set of rows"):
        dm.solve(data, nx.path_graph(2))
    with pytest.raises(dm.InputError, match="Did you mean 'weight'"):
        dm.measurements("entries", **frame, wieght=[1, 1, 2])


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("u.data", "{i: 0, j: 1, value: 2}", "u2\tm2\n"),
        ("u.data", "{i: 0, j: 1, value: 2}", "i,j\nu2,m2\n"),
        ("u.data", "{i: 0, j: 1, value: 2}", "who\twhat\nu2\tm2\n"),
        ("r.csv", "{i: a, j: b, value: c}", "b,a\nm2,u2\n"),
        ("r.parquet", "{i: a, j: b, value: c}", "user,item\nu2,m2\n"),
    ],
)
def test_a_file_is_split_and_predicted_under_its_own_columns(
    tmp_path, save, command, name, given, wanted
):
    frame = FRAME.set_axis([*"abc"], axis=1).assign(note="x")
    frame.to_csv(tmp_path / "u.data", sep="\t", header=False, index=False)
    frame.to_csv(tmp_path / "r.csv", index=False)
    frame.to_parquet(tmp_path / "r.parquet")
    assert given in command("split", name, "--agents", 2, "--out", ".", "--columns", given)
    data = {"operator": "entries", "files": f"agent{{agent}}.{name[2:]}", "shape": [2, 2]}
    network = {"topology": {"generator": "path", "agents": 2}}
    config = write_yaml(tmp_path / "e.yaml", {"data": data, "network": network})
    keys = f"data.columns={given}", f"data.predict={save('w.txt', wanted)}", "solver.rank=1"
    flags = [word for key in (*keys, "solver.ridge=0") for word in ("--set", key)]
    command("run", config, "--backend", "local", "--out", "out", *flags)
    assert dm.load("out").predictions == pytest.approx([6])
    assert dm.run("out/config.yaml").predictions == pytest.approx([6])


def test_parquet_holds_categories_gaps_and_vectors(tmp_path, read, rng):
    frame = FRAME.astype({"i": "category"}).assign(weight=1, note=[None, "東京", None])
    frame.loc[3] = "u2", "m2", np.nan, 0, None
    frame.to_parquet(path := tmp_path / "r.parquet")
    assert read(path, "entries").fingerprint() == CLEAN
    frame.assign(j=pd.array([1, None, 3, 4], "Int64")).to_parquet(path)
    with pytest.raises(dm.InputError, match=r"r.parquet: j\[1\] is .* must name a node"):
        read(path, "entries")
    vectors, y = rng.normal(size=(5, 3)), rng.normal(size=5)
    pd.DataFrame({"a": [*vectors], "y": y}).to_parquet(path)
    expected = dm.measurements("rank_one", a=vectors, y=y)
    assert read(path, "rank_one").fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("i,j,value,note\nu0,b1,3,78\n", "row 2: note is '78', which may be the decimals of value"),
        ("i,j,value,Comment\nu0,b0,4,fine\nu0,b1,3,78\n", "row 3: Comment is '78'"),
        ("i,j,value,day\nu0,b0,4\nu0,b1,3,5\n", "row 3: day is '5'"),
    ],
)
def test_a_decimal_comma_that_fills_the_next_column_is_refused(
    save, read, text, cause, either_size
):
    with pytest.raises(dm.InputError, match=cause):
        read(path := save("e.csv", text), "entries")
    assert read(path, "entries", columns={"value": "value"}).y[-1] == 3


@pytest.mark.parametrize(
    "text", ["note\nu0,b0,3.5,\nu0,b1,3,78", "review_id\nu0,b0,4,1\nu0,b1,3,78"]
)
def test_other_numbers_beside_a_value_are_passed_over(save, read, text, either_size):
    assert read(save("e.csv", f"i,j,value,{text}"), "entries").y[-1] == 3


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("測定済み", "cp932"), ("Ђорђе", "cp1251"), ("北京", "gbk"), ("東京", "utf-8")],
)
def test_a_word_in_any_code_page_is_passed_over(tmp_path, read, word, encoding):
    FRAME.assign(note=["", word, ""]).to_csv(path := tmp_path / "r.csv", encoding=encoding)
    assert read(path, "entries").fingerprint() == CLEAN


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace("\nu9,", '\n"u9",'),
        lambda text: text.replace("\nu9,", "\n\n# later\ni,j,value,x\n,,,\nu9,", 1),
        lambda text: text.replace("ok\nu9,", '"two\nu1,m1,5,lines"\nu9,', 1),
    ],
    ids=["clean", "Windows", "spaced", "spaces", "German", "quoted", "joined", "a long note"],
)
def test_a_large_file_gives_its_values_and_a_fault_its_row(save, read, change):
    rng, count = np.random.default_rng(0), 40_000
    i, j = (np.char.add(letter, rng.integers(99, size=count).astype(str)) for letter in "um")
    values = rng.normal(size=count)
    text = change("i,j,value,x\n" + "".join(map("{},{},{!r},ok\n".format, i, j, values.tolist())))
    assert len(text) > columns.BULK
    expected = dm.measurements("entries", i=i, j=j, value=values)
    assert read(save("e.csv", text), "entries").fingerprint() == expected.fingerprint()
    last = len(text.rstrip().splitlines()) + 1
    with pytest.raises(dm.InputError, match=f"row {last}: value is 'x'"):
        read(save("e.csv", text.rstrip() + change("\nu1,m1,x,ok")), "entries")


def test_a_quotation_that_stays_open_in_a_large_file_swallows_no_rows(save, read, either_size):
    with pytest.raises(dm.InputError, match=r"row 2: .* quotation"):
        read(save("e.csv", 'i,j,value,x\na,b,1,"5\na,c,2,x\n'), "entries")


def test_sites_that_state_different_units_are_refused(tmp_path, save):
    for agent, unit in enumerate([" (m)", "", " [m]"]):
        save(f"{agent}.csv", f"from,to,distance{unit}\n{agent},{(agent + 1) % 3},{3 + agent}\n")
    data = {"operator": "distances", "files": str(tmp_path / "{agent}.csv"), "space": 2}
    document = {"data": data, "network": {"topology": {"generator": "path", "agents": 3}}}
    assert dm.run(document).status == "converged"
    save("1.csv", "i,j,distance (ft)\n1,2,13\n")
    with pytest.raises(dm.InputError, match=r"different units \(agent 2 in m, agent 1 in ft\)"):
        dm.run(document)


def test_a_table_is_solved_from_python_with_its_list_under_the_same_columns(save):
    data = dm.measurements("entries", **RATINGS, shape=(2, 2))
    keys = {"predict": save("w.csv", "a,b\nu2,m2\n"), "columns": {"i": "a", "j": "b"}}
    assert dm.solve(data, nx.path_graph(2), 1, ridge=0, **keys).predictions == pytest.approx([6])
