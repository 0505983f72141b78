#!/bin/sh
# The commands of docs/tutorials/ci.md.
set -e
cd "$(dirname "$0")"
rleval latency ../../checkpoints/cartpole smaller --backend onnx \
    --fail-if-slower 10 --fail-if-return-drops 10 --junit checks.xml
rleval latency ../../checkpoints/cartpole undertrained --backend onnx \
    --fail-if-slower 10 --fail-if-return-drops 10 --junit checks.xml  # exits 1
