"""Measurements in CSV and JSON files."""

import gzip

import pytest

from dmsense_mpi import InputError, measurements
from dmsense_mpi.formats.rows import inert


@pytest.mark.parametrize(
    "text",
    [
        "i,j,distance\n0,1,1.5\n1,2,2.125\n",
        "\ufeffI;J;Distance (Å)\r\n0;1;1,5\r\n1;2;2,125\r\n;;\r\n",
        "Survey, 3 May\n\ni\tj\tdistance\n0\t1\t1.5\n\n1\t2\t2.125",
        'sep=,\n,distance,note,j,i\n7,"1,5","a, b",1,0\n8,"2,125",,2,1\n',
        "# i j distance\n0.0e+00  1.0e+00 1.5\n# second day\n 1 2 2.125\n",
        "# distance between sensors i and j\ni,j,distance\n0,1,1.5\n1,2,2.125\n",
        "Distances between i and j\n12 May\ni j distance\n0 1 1.5\n1 2 2.125\n",
        "i, j, distance\r0, 1, 1.5,\ri, j, distance\r1, 2, +2.125\r",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(save, read, text):
    expected = measurements("distances", i=[0, 1], j=[1, 2], distance=[1.5, 2.125])
    assert read(save("d.csv", text), "distances").fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,1.5\n", "no row names all the columns"),
        ("i,j,distance (squared)\n0,1,4\n", "no row names all the columns"),
        ("i,j,value\n0,1,1\n", "set data.operator: entries"),
        ("i,j,distance,distance\n0,1,1,2\n", "row 1: two columns"),
        ("i,j,distance (m),distance (ft)\n0,1,1,3\n", "could be distance"),
        ("title\ni,j,distance\n0,1,1\n\n1,2,-2\n", "row 5: distance is '-2', but cannot be neg"),
        ("i,j,distance\n0,1,n/a\n", "row 2: distance is 'n/a', but must be a number"),
        ("i,j,distance\n0,1\n", "row 2: distance is empty"),
        ("i,j,distance\n0,1,nan\n", "row 2: .* must be finite"),
        ("i,j,distance\n0,1,1,5\n", "row 2 has 4 cells"),
        ('i,j,distance\n0,1,1\n0,2,"1\n0,3,1\n', "row 3: .* quotation marks"),
        ("i,j,distance\n3,3,1\n", "row 2: .* the same point"),
        ("i;j;distance\n0;1;1,234\n", "row 2: .* a fraction or thousands"),
        ("i;j;distance\n0;1;1.234\n", "row 2: .* a fraction or thousands"),
        ("i;j;distance\n0;1;0,5\n0;2;1.234\n", "row 2: .* with a comma, but at row 3"),
    ],
)
def test_a_faulty_table_is_refused_with_file_row_and_cause(save, read, text, message):
    with pytest.raises(InputError, match=f"d.csv: .*{message}"):
        read(save("d.csv", text), "distances")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_read_the_same_in_any_usual_encoding(tmp_path, read, encoding):
    (tmp_path / "d.csv").write_bytes("i,j,distance\nÅs,Zürich,1\n".encode(encoding))
    assert read(tmp_path / "d.csv", "distances").ends.names() == {"Ås", "Zürich"}


def test_typeset_numbers_are_read(save, read):
    path = save("e.csv", "i;j;value\n0;1;−2\xa0000,5\n")
    assert read(path, "entries").y.tolist() == [-2000.5]


def test_a_misnamed_gzip_file_is_refused(tmp_path, read):
    (tmp_path / "d.csv").write_bytes(gzip.compress(b"i,j,distance\n0,1,1\n"))
    with pytest.raises(InputError, match="holds no text"):
        read(tmp_path / "d.csv", "distances")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", "setting,outcome,count\nXZ,00,0\nXZ,01,3\nXZ,10,1\nYY,11,5\n"),
        ("c.csv", "setting,outcome,count\nYY,11,5\nxz,1,2\nXZ,10,1\nXZ,1,1\n"),
        ("c.csv", "Setting;Outcome;Counts\nXZ;'01;3,0\nXZ;'10;1,0\nYY;'11;5,0\n"),
        ("c.json", '\ufeff{"XZ": {"0 1": 3, "1 0": 1.0}, "YY": {"1 1": "5"}}'),
    ],
)
def test_counts_become_the_frequencies_of_all_outcomes(save, read, name, text):
    found = read(save(name, text), "pauli")
    assert found.y.tolist() == [0, 0.75, 0.25, 0, 0, 0, 0, 1]
    assert found.weight.tolist() == [4] * 4 + [5] * 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("XZZ,001,1\nXZZ,10,1", "row 3: outcome is '10'.* leading zeros"),
        ("XXZZ,0,1\nXXZZ,10,1", "row 2: outcome is '0'.* leading zeros"),
        ("XZ,4,1", "row 2: outcome is '4', but must be 2 bits"),
        ("XZ,01,1\nXZ,02,1", "row 3: outcome is '02', but must be 2 bits"),
        ("XZ,0x4,1", "row 2: outcome is '0x4', but 2 qubits have 4 outcomes"),
        ("XI,00,1", "row 2: setting is 'XI'"),
        ("X,0,1\nXZ,00,1\nXZ,01,1", "row 2: .* the others have 2 letters"),
        ("XZ,00,0.5", "row 2: count is '0.5'"),
        (f"{'X' * 40},{'0' * 40},1", "the limit is 30 qubits"),
    ],
)
def test_faulty_counts_are_refused(save, read, rows, message):
    with pytest.raises(InputError, match=message):
        read(save("c.csv", f"setting,outcome,count\n{rows}\n"), "pauli")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not an object"),
        ('{"00": 5}', "'00' is not a setting with counts"),
        ('{"XZ": {"00": 1, "00": 2}}', "'00' is repeated"),
        ('{"XZ": {"00": null}}', "at 'XZ', '00': count is .* must be a number"),
        ('{"XZ": {"00": 1', "line 1 column"),
    ],
)
def test_faulty_json_is_refused(save, read, text, message):
    with pytest.raises(InputError, match=f"c.json: .*{message}"):
        read(save("c.json", text), "pauli")


@pytest.mark.parametrize(
    ("header", "operator"),
    [("i,j,value", "entries"), ("setting,outcome,count", "pauli"), ("pauli,value", "pauli")],
)
def test_a_header_alone_is_an_empty_share(save, read, header, operator):
    assert not len(read(save("e.csv", header), operator).y)


def test_rows_keep_their_values_and_their_lines_throughout_a_long_table(save, read):
    notes = ["", '"two\r\n# lines"', '"a, b"', "#7", '5" mast']
    rows = [f"{n},{n + 1},{n / 7!r},{notes[n % 5] * (300 < n < 600)}\n" for n in range(1100)]
    rows[255] = '255,256,36.42857142857143,"over the end\nof a batch"\n\n# see,"page 2\n'
    text = "i,j,value,note\n" + "".join(rows)
    assert read(save("e.csv", text), "entries").y.tolist() == [n / 7 for n in range(1100)]
    for place in 256, 500, 1099:
        above = text[: text.index(rows[place])]
        for fault, cause in ("0,1,x", ": value is"), ("0,1,2,3,4", " has 5"), ('0,1,"2', ": unex"):
            with pytest.raises(InputError, match=f"row {len(above.splitlines()) + 1}{cause}"):
                read(save("e.csv", f"{above}{fault}\n0,0,1\n"), "entries")


@pytest.mark.parametrize("text", ["=1+1", " =A1", "@SUM(A1)", "-A1", "+1+1", "-2+3", "\tx", "\rx"])
def test_a_formula_gets_a_quote(text):
    assert inert(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "a=b", "-1", "+2,5", "-1.5e-3", "Lab #1"])
def test_numbers_and_other_text_stay_as_they_are(text):
    assert inert(text) == text
