"""Loads a bundle's network for the torch backends."""

import io

import torch
from torch.export.passes import move_to_device_pass

from evaluator.backends.engine import Target


def load_program(data: bytes, target: Target) -> torch.nn.Module:
    program = torch.export.load(io.BytesIO(data))
    if target.on_gpu:
        # A program names the device in its operations and its assertions. A tensor's device
        # always has an index, so an assertion of plain "cuda" would fail.
        program = move_to_device_pass(program, f"cuda:{target.gpu_index}")
    return program.module()
