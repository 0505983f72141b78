#!/bin/sh
# The commands of docs/tutorials/deployment.md.
set -e
cd "$(dirname "$0")"
rleval latency ../../checkpoints/cartpole --rate 50 --budget p99=5ms
rleval delay ../../checkpoints/cartpole --rate 50 --backend onnx --extra-ms 5
rleval export ../../checkpoints/cartpole --out bundle
rleval verify ../../checkpoints/cartpole bundle
rleval latency bundle --no-env --rate 50 --budget p99=5ms
python controller.py
