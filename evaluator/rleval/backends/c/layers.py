"""The ONNX operators that have weights: dense, normalisation and recurrent layers."""

import math
from collections.abc import Sequence

import numpy as np

from rleval.backends.c.kernels import PANEL
from rleval.backends.c.literals import NotTranslatable
from rleval.backends.c.node import Node, Translator
from rleval.backends.c.operators import MEAN
from rleval.backends.c.program import Program, Value, Variable, rearranged, reshaped

#: Up to this many outputs, a dot product for each beats a panel that is mostly padding.
NARROW = 4


def dense(program: Program, x: Value, weights: np.ndarray, bias: np.ndarray | None) -> Variable:
    """x * weights + bias along the last axis of `x`. `weights` is (inputs, outputs)."""
    if x.dtype != np.float32:
        raise NotTranslatable(f"has a dense layer in {x.dtype.name}")
    if weights.ndim != 2 or x.shape[-1] != len(weights):
        raise NotTranslatable("has a matrix product that is no dense layer")
    inputs, outputs = weights.shape
    bias = np.zeros(outputs) if bias is None else np.broadcast_to(bias.ravel(), outputs)
    if outputs <= NARROW:
        kernel = "narrow_dense"
        weights = weights.T
    else:
        padding = 0, -outputs % PANEL
        kernel = "dense"
        bias = np.pad(bias, padding)
        weights = np.pad(weights, ((0, 0), padding)).reshape(inputs, -1, PANEL).swapaxes(0, 1)
    source = program.packed(x)
    result = program.new(x.dtype, (*x.shape[:-1], outputs))
    vectors = math.prod(x.shape[:-1])
    arguments = [
        "rows" if vectors == 1 else f"rows * {vectors}",
        str(inputs),
        str(outputs),
        program.add_table("weights", weights.astype(np.float32)),
        program.add_table("bias", bias.astype(np.float32)),
        source.array.name,
        result.array.name,
    ]
    program.add(result, f"{kernel}({', '.join(arguments)});")
    return result


def _mat_mul(program: Program, node: Node) -> Sequence[Value]:
    if isinstance(node.input(1), Variable):
        raise NotTranslatable("multiplies two computed matrices, as attention does")
    return [dense(program, node.input(0), node.constant(1), None)]


def _gemm(program: Program, node: Node) -> Sequence[Value]:
    node.require(transA=0)
    weights = node.constant(1) * node.number("alpha", 1)
    weights = weights.T if node.attributes.get("transB") else weights
    x = node.input(0)
    addend = node.optional(2)
    beta = node.number("beta", 1)
    if addend is None:
        return [dense(program, x, weights, None)]
    if isinstance(addend, np.ndarray) and math.prod(addend.shape[:-1]) == 1:
        return [dense(program, x, weights, addend * beta)]
    return [program.apply("{0} + {1} * {2}", dense(program, x, weights, None), beta, addend)]


def _layer_normalization(program: Program, node: Node) -> Sequence[Value]:
    x = node.input(0)
    bias = node.optional(2)
    axes = range(node.attributes.get("axis", -1) % len(x.shape), len(x.shape))
    centred = program.apply("{0} - {1}", x, program.reduce(x, axes, MEAN))
    variance = program.reduce(program.apply("{0} * {0}", centred), axes, MEAN)
    factor = program.apply("1 / sqrt{f}({0} + {1})", variance, node.number("epsilon", 1e-5))
    bias = np.zeros((), x.dtype) if bias is None else bias
    return [program.apply("{0} * {1} * {2} + {3}", centred, factor, node.input(1), bias)]


def _batch_normalization(program: Program, node: Node) -> Sequence[Value]:
    node.require(training_mode=0)
    x = node.input(0)
    by_channel = (-1, *[1] * (len(x.shape) - 2))
    scale, bias, mean, variance = (node.constant(i).reshape(by_channel) for i in range(1, 5))
    factor = scale / np.sqrt(variance + node.number("epsilon", 1e-5))
    return [program.apply("({0} - {1}) * {2} + {3}", x, mean, factor, bias)]


def _lstm(program: Program, node: Node) -> Sequence[Value]:
    node.require(input_forget=0, activations=[b"Sigmoid", b"Tanh", b"Tanh"])
    if node.optional(7) is not None:
        raise NotTranslatable("has an LSTM with peepholes")
    x = _only_time_step(node)
    weights, recurrent_weights, bias, recurrent_bias = _recurrent_parameters(node)
    both = program.concatenate([x, _state(node, 5)], -1)
    gates = dense(program, both, np.vstack([weights, recurrent_weights]), bias + recurrent_bias)
    entry, out, forget, candidate = _split(gates, 4)
    formula = "sigmoid({0}) * {1} + sigmoid({2}) * fast_tanh({3})"
    cell = program.apply(formula, forget, _state(node, 6), entry, candidate)
    hidden = program.apply("sigmoid({0}) * fast_tanh({1})", out, cell)
    return [reshaped(hidden, (1, *hidden.shape)), hidden, cell]


def _gru(program: Program, node: Node) -> Sequence[Value]:
    node.require(activations=[b"Sigmoid", b"Tanh"])
    if not node.attributes.get("linear_before_reset"):
        raise NotTranslatable("has a GRU of another kind than torch's")
    x = _only_time_step(node)
    previous = _state(node, 5)
    weights, recurrent_weights, bias, recurrent_bias = _recurrent_parameters(node)
    new = _split(dense(program, x, weights, bias), 3)
    old = _split(dense(program, previous, recurrent_weights, recurrent_bias), 3)
    keep, reset = (program.apply("sigmoid({0} + {1})", new[i], old[i]) for i in range(2))
    candidate = program.apply("fast_tanh({0} + {1} * {2})", new[2], reset, old[2])
    hidden = program.apply("(1 - {0}) * {1} + {0} * {2}", keep, candidate, previous)
    return [reshaped(hidden, (1, *hidden.shape)), hidden]


def _only_time_step(node: Node) -> Value:
    node.require(direction=b"forward", layout=0, clip=None)
    x = node.input(0)
    if x.shape[0] != 1 or (node.optional(4) is not None and (node.constant(4) != 1).any()):
        raise NotTranslatable(f"runs its {node.kind} over several time steps per action")
    return x


def _recurrent_parameters(node: Node) -> list[np.ndarray]:
    """The weights for the input and for the hidden state, then the bias of each."""
    weights = [node.constant(1)[0].T, node.constant(2)[0].T]
    biases = np.zeros(2 * weights[0].shape[1]) if node.optional(3) is None else node.constant(3)[0]
    return [*weights, *np.split(biases, 2)]


def _state(node: Node, position: int) -> Value:
    given = node.optional(position)
    x = node.input(0)
    hidden_size = node.constant(2).shape[-1]
    return np.zeros((*x.shape[:-1], hidden_size), x.dtype) if given is None else given


def _split(gates: Variable, count: int) -> list[Value]:
    return [Variable(gates.array, part) for part in np.split(gates.positions, count, -1)]


def look_up(program: Program, node: Node) -> Sequence[Value]:
    """A Gather from a table of weights, at indices that depend on the observation: an embedding."""
    node.require(axis=0)
    table = node.constant(0)
    indices = node.input(1)
    if table.dtype.kind != "f":
        raise NotTranslatable("looks up whole numbers in a table")
    count = len(table)
    width = table[0].size
    name = program.add_table("weights", table)
    # A negative index counts from the end, and one outside the table must not be read.
    outside = f"{{0}} < -{count} || {{0}} >= {count}"
    formula = f"{outside} ? NAN : {name}[({{0}} + {count}) % {count} * {width} + {{1}}]"
    column = rearranged(indices, lambda x: x[..., None])
    rows = program.apply(formula, column, np.arange(width), dtype=table.dtype)
    return [reshaped(rows, (*indices.shape, *table.shape[1:]))]


LAYERS: dict[str, Translator] = {
    "MatMul": _mat_mul,
    "Gemm": _gemm,
    "LayerNormalization": _layer_normalization,
    "BatchNormalization": _batch_normalization,
    "LSTM": _lstm,
    "GRU": _gru,
}
