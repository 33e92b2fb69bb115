#!/bin/sh
# Rebuild every picture in docs/figures from its sweep. Run it from the top folder: make figures
set -eu

sweep() {
    dmsense sweep "launch/figures/$1.yaml" --out "runs/figures/$1" --overwrite
}

# figure SWEEP [OPTIONS OF dmsense plot]
figure() {
    name=$1
    shift
    sweep "$name"
    dmsense plot "runs/figures/$name" --out "docs/figures/$name.png" "$@"
}

figure figure1 --y test_error --y misalignment --y singular_ratio
figure figure2 --y test_error --y consensus
figure start_size --x init_scale
figure sample_size --x measurements --y rank
figure momentum --y error --y speed
sweep methods
sweep rivals
python launch/figures/methods.py runs/figures docs/figures/methods.png
dmsense sweep launch/networks.yaml --out runs/figures/networks --overwrite
dmsense compare runs/figures/networks
cp runs/figures/networks/comparison.png docs/figures/networks.png
dmsense sweep launch/slow_network.yaml --out runs/figures/slow_network --overwrite
dmsense compare runs/figures/slow_network --cost simulated_seconds --metric worst_error --accuracy 1e-2
cp runs/figures/slow_network/comparison.png docs/figures/slow_network.png
python launch/figures/applications.py docs/figures
dmsense run launch/localization.yaml --out runs/figures/localization --overwrite
dmsense plot runs/figures/localization --out docs/figures/localization.png
dmsense run launch/clinics.yaml --out runs/figures/clinics --overwrite
dmsense plot runs/figures/clinics --out docs/figures/clinics.png
dmsense run launch/ghz.yaml --out runs/figures/state --overwrite
dmsense plot runs/figures/state --y state --out docs/figures/tomography.png
