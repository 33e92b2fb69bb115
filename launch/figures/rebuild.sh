#!/bin/sh
# Rebuild every picture in docs/figures from its sweep. Run it from the top folder: make figures
set -eu

# figure SWEEP [OPTIONS OF dmsense plot]
figure() {
    name=$1
    shift
    dmsense sweep "launch/figures/$name.yaml" --out "runs/figures/$name" --overwrite
    dmsense plot "runs/figures/$name" --out "docs/figures/$name.png" "$@"
}

figure figure1 --y test_error --y misalignment --y singular_ratio
figure figure2 --y test_error --y consensus
figure start_size --x init_scale
figure sample_size --x measurements --y rank
figure methods --x rounds --x bytes
figure momentum --y error --y speed
python launch/figures/applications.py docs/figures
