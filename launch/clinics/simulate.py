"""Writes the files in this folder: the simulated patients of three clinics, with holes."""

from pathlib import Path

import numpy as np

FOLDER, NOISE, HOLES = Path(__file__).parent, 0.35, 0.12

# Each feature's mean, its spread, its decimals, and how it follows three hidden traits.
FEATURES = {
    "weight (kg)": (79, 14, 1, [0.9, 0.1, 0.1]),
    "waist (cm)": (93, 12, 0, [0.9, 0.2, 0.0]),
    "glucose (mmol/l)": (5.6, 0.7, 1, [0.7, 0.3, -0.1]),
    "hdl (mmol/l)": (1.5, 0.3, 2, [-0.8, 0.1, -0.1]),
    "age (years)": (56, 11, 0, [0.0, 0.8, -0.2]),
    "systolic (mmHg)": (133, 17, 0, [0.3, 0.8, 0.1]),
    "diastolic (mmHg)": (80, 9, 0, [0.4, 0.7, 0.2]),
    "egfr (ml/min)": (84, 15, 0, [0.0, -0.8, 0.2]),
    "haemoglobin (g/dl)": (14.2, 1.2, 1, [0.2, -0.1, 0.9]),
    "haematocrit": (0.43, 0.035, 3, [0.2, -0.1, 0.9]),
    "ferritin (ug/l)": (150, 40, 0, [0.2, 0.1, 0.8]),
}
# Each clinic's patients, and the feature that it never measures.
CLINICS = {"oslo": (240, ""), "bergen": (150, "ferritin (ug/l)"), "trondheim": (90, "waist (cm)")}

rng = np.random.default_rng(0)
for clinic, (count, lacking) in CLINICS.items():
    traits, columns = rng.normal(size=(count, 3)), {"patient": [f"p{n}" for n in range(count)]}
    for name, (mean, spread, decimals, loadings) in FEATURES.items():
        values = mean + spread * (traits @ loadings + NOISE * rng.normal(size=count))
        columns[name] = [f"{v:.{decimals}f}" * (rng.random() > HOLES) for v in values]
    columns.pop(lacking, None)
    if clinic == "bergen":
        columns["weight (kg)"][7] = "812"  # a slip of the decimal point
    rows = [columns, *zip(*columns.values(), strict=True)]
    (FOLDER / f"{clinic}.csv").write_text("".join(",".join(row) + "\n" for row in rows))
