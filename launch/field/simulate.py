"""Writes the files in this folder: 150 radios on a field of 100 m by 70 m, and four loggers."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

FOLDER = Path(__file__).parent
POSTS = {"gate": (2, 3), "barn": (97, 5), "well": (52, 38), "oak": (4, 66), "mast": (95, 68)}

rng = np.random.default_rng(1)
points = np.vstack([list(POSTS.values()), rng.random((145, 2)) * [100, 70]]).round(2)
names = np.array([*POSTS, *(f"radio{k + 1}" for k in range(145))])

# A radio reaches 20 m, with an error of 0.2 m. A tenth of the paths are blocked, and so longer.
i, j = np.unique(KDTree(points).query_pairs(20, output_type="ndarray"), axis=0).T
detours = (rng.random(len(i)) < 0.1) * rng.uniform(1, 10, len(i))
ranges = np.abs(np.linalg.norm(points[i] - points[j], axis=1) + rng.normal(detours, 0.2)).round(2)


def write(name: str, header: str, *columns: np.ndarray) -> None:
    np.savetxt(FOLDER / name, np.column_stack(columns), "%s", ",", header=header, comments="")


quarters = ((points[i] + points[j]) / 2 > [50, 35]) @ [1, 2]
for agent in range(4):
    own = quarters == agent
    write(f"ranges{agent}.csv", "i,j,distance", names[i[own]], names[j[own]], ranges[own])
write("anchors.csv", "name,x,y", names[: len(POSTS)], points[: len(POSTS)])
write("truth.csv", "name,x,y", names, points)
