#!/bin/sh
# The commands of docs/tutorials/thesis.md.
set -e
cd "$(dirname "$0")"
python train.py
rleval inspect results/sizes
rleval study results/sizes --import reach_env.py --only latency --out study
pdflatex thesis.tex
pdflatex thesis.tex
