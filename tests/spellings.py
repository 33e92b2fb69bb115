"""Random graphs and tables, written as people and their programs write them."""

import gzip
import io
import re

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
from scipy.io import mmwrite

ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16"]
NAMINGS = {
    "from 0": str,
    "from 1": lambda n: str(n + 1),
    "gaps": lambda n: str(10 + 7 * n),
    "letters": lambda n: "pqrstuvwxyzabcde"[n],
    "nodes": lambda n: f"node{n + 1}",
    "accents": lambda n: f"{['Tromsø', 'Zürich', 'Besançon'][n % 3]}{'ABCDEF'[n // 3]}",
    "spaces": lambda n: f"Lab {n}",
    "hashes": lambda n: f"Lab #{n}",
    "leading hashes": lambda n: f"#{n}" if n % 2 else f"s{n}",
    "tuples": lambda n: str(divmod(n, 3)),
}


def random_graph(rng):
    """A connected graph's links in any order and direction, and how its agents are named."""
    size, naming = rng.randint(2, rng.choice([4, 12])), rng.choice(list(NAMINGS))
    order = rng.sample(range(size), size)
    links = [(order[n], order[rng.randrange(n)]) for n in range(1, size)]
    links += [rng.sample(order, 2) for _ in range(rng.choice([0, 1, 8]))]
    links = sorted({tuple(sorted(link)) for link in links})
    if rng.random() < 0.5:
        links = [rng.sample(link, 2) for link in rng.sample(links, len(links))]
    return [tuple(map(NAMINGS[naming], link)) for link in links], naming


def random_table(rng):
    """Distances between indices or names, in any order of columns, and perhaps with weights."""
    links, naming = random_graph(rng)
    digits = rng.choice([0, 2, 3, 17])
    frame = pd.DataFrame(links, columns=["i", "j"]).assign(
        distance=[round(1 + 10 ** rng.uniform(-3, 4), digits) for _ in links],
        weight=[rng.randint(1, 9) for _ in links],
    )
    if naming in ("from 0", "from 1", "gaps"):
        frame = frame.astype({"i": int, "j": int})
    columns = list(frame)[: rng.randint(3, 4)]
    return frame[rng.sample(columns, len(columns))]


def names_in(measured):
    """Those of the nodes, unless they are indices."""
    return measured.ends.names() if measured.ends.named else None


def saved(rng, path, text):
    """In some encoding, with some line ends, and perhaps packed."""
    encoding, packed = rng.choice(ENCODINGS), rng.random() < 0.3
    data = text.replace("\n", rng.choice(["\n", "\r\n"])).encode(encoding)
    path = path.with_name(path.name + ".gz" * packed)
    path.write_bytes(gzip.compress(data) if packed else data)
    return path


def typed(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def from_r(frame, separator=" ", quote='"'):
    """`write.table`, which gives the names of the rows no header."""
    rows = [
        [f"{quote}{cell}{quote}" if isinstance(cell, str) else cell for cell in (str(n), *row)]
        for n, row in enumerate(frame.itertuples(index=False), 1)
    ]
    return typed([[f"{quote}{name}{quote}" for name in frame], *rows], separator)


def from_numpy(frame, delimiter=" ", joint=" "):
    text = io.StringIO()
    np.savetxt(text, frame.to_numpy(float), delimiter=delimiter, header=joint.join(frame))
    return text.getvalue()


def with_comments(text):
    header, first, *rest = text.splitlines(keepends=True)
    comments = '# 3 May, north field, 5" mast\n', "#checked, twice, by tape, 2\n"
    return "".join([comments[0], header, comments[1], first, f"# {first}", comments[0], *rest])


def as_workbook(path, rows, title=False):
    book = openpyxl.Workbook()
    book.active.append(["Notes, as of May"] * title)
    sheet = book.create_sheet("data")
    for row in [["Survey"]] * title + rows:
        sheet.append(row)
    book.save(path := path.with_suffix(".xlsx"))
    return path


def _frame(links, columns=None):
    return pd.DataFrame(links, columns=columns)


def _numbered(links, form="{}", start=0):
    return [(form.format(n), *link) for n, link in enumerate(links, start)]


def _matrix_market(links):
    data = io.BytesIO()
    mmwrite(data, nx.to_scipy_sparse_array(nx.Graph(links)))
    return data.getvalue().decode()


def _lines(lines):
    return "".join(f"{line}\n" for line in lines)


ENDS = ["source", "target"]
GRAPH_SPELLINGS = {
    "plain.csv": typed,
    "semicolons.csv": lambda links: typed([("Our sites", ""), ("From", "To"), *links], ";"),
    "tabs.tsv": lambda links: typed(links, "\t"),
    "bars.txt": lambda links: typed(links, "|"),
    "spaces.txt": lambda links: typed(links, " "),
    "arrows.txt": lambda links: typed(links, " -> "),
    "lengths.csv": lambda links: typed((*link, n + 0.5) for n, link in enumerate(links)),
    "capacities.csv": lambda links: typed((*link, 100) for link in links),
    "remarks.csv": lambda links: _lines(f"{a},{b} # fibre, leased" for a, b in links),
    "comments.csv": lambda links: with_comments(typed([ENDS, *links])),
    "link ids.csv": lambda links: typed([("link", "node_a", "node_b"), *_numbered(links, start=1)]),
    "other words.csv": lambda links: typed([("edge", "left", "right"), *_numbered(links, "L{}")]),
    "bare index.csv": lambda links: typed(_numbered(links)),
    "bare ids.csv": lambda links: typed(_numbered(links, "L{}", 1)),
    "pandas.csv": lambda links: _frame(links).to_csv(),
    "pandas named.csv": lambda links: _frame(links, ENDS).to_csv(),
    "pandas spaced.txt": lambda links: _frame(links).to_csv(sep=" "),
    "r.txt": lambda links: from_r(_frame(links, ["V1", "V2"])),
    "r named.txt": lambda links: from_r(_frame(links, ["from", "to"])),
    "savetxt.txt": lambda links: "# id source target\n" + typed(_numbered(links), " "),
    "networkx.edgelist": lambda links: _lines(nx.generate_edgelist(nx.Graph(links))),
    "attributes.csv": lambda links: _lines(f"{a},{b},{{'km': 1, 'up': 2}}" for a, b in links),
    "networkx.adjlist": lambda links: _lines(nx.generate_adjlist(nx.Graph(links))),
    "adjacency.txt": lambda links: _lines(nx.generate_adjlist(nx.Graph(links))),
    "neighbours.csv": lambda links: typed((a, *b) for a, b in nx.Graph(links).adjacency()),
    "matrix.csv": lambda links: nx.to_pandas_adjacency(nx.Graph(links)).to_csv(),
    "scipy.mtx": _matrix_market,
    "market.txt": _matrix_market,
}

TABLE_SPELLINGS = {
    "pandas.csv": lambda frame: frame.to_csv(),
    "no index.csv": lambda frame: frame.to_csv(index=False),
    "german.csv": lambda frame: frame.to_csv(sep=";", decimal=",", index=False),
    "tabs.tsv": lambda frame: frame.to_csv(sep="\t"),
    "pandas spaced.txt": lambda frame: frame.to_csv(sep=" "),
    "r.txt": from_r,
    "r commas.csv": lambda frame: from_r(frame, ","),
    "r unquoted.tsv": lambda frame: from_r(frame, "\t", quote=""),
    "comments.csv": lambda frame: with_comments(frame.to_csv(index=False)),
    "indexed comments.csv": lambda frame: with_comments(frame.to_csv()),
    "remarks.csv": lambda frame: re.sub(r"(?<=\d)\n", " # wet, cold\n", frame.to_csv(index=False)),
    "savetxt.txt": from_numpy,
    "savetxt commas.csv": lambda frame: from_numpy(frame, ",", ","),
    "savetxt mixed.txt": lambda frame: from_numpy(frame, " ", ", "),
    "savetxt mixed.csv": lambda frame: from_numpy(frame, ",", " "),
}
