"""Writes the files in this folder: three libraries' ratings of books, and some to predict."""

from pathlib import Path

import numpy as np

FOLDER, READERS, BOOKS, NOISE = Path(__file__).parent, 150, 60, 0.4

rng = np.random.default_rng(0)
true = 3 + 0.6 * rng.normal(size=(READERS, 2)) @ rng.normal(size=(2, BOOKS))
popularity = rng.lognormal(sigma=0.5, size=BOOKS)
sites, wanted = [["i,j,value"] for _ in range(3)], ["i,j,value"]
for reader, row in enumerate(true):
    count = rng.integers(6, 25)
    unread, *read = rng.choice(BOOKS, count, replace=False, p=popularity / popularity.sum())
    rated = row[read] + NOISE * rng.normal(size=len(read))
    sites[reader % 3] += [
        f"reader{reader},book{b},{v:.1f}" for b, v in zip(read, rated, strict=True)
    ]
    wanted.append(f"reader{reader},book{unread},{row[unread]:.2f}")
for name, lines in {"wanted": wanted, **{f"site{k}": s for k, s in enumerate(sites)}}.items():
    (FOLDER / f"{name}.csv").write_text("\n".join(lines) + "\n")
