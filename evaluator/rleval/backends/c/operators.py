"""ONNX's arithmetic, comparisons, activations and reductions, as C formulas."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from rleval.backends.c.literals import NotTranslatable, c_type
from rleval.backends.c.node import Node, Translator
from rleval.backends.c.program import Program, Value, rearranged, reshaped

#: {0} and {1} are the operands. {f} is the "f" that ends C's maths functions for floats.
FORMULAS = {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Pow": "pow{f}({0}, {1})",
    "Neg": "-{0}",
    "Abs": "{0} < 0 ? -{0} : {0}",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "Reciprocal": "1 / {0}",
    "Round": "rint{f}({0})",
    "Floor": "floor{f}({0})",
    "Ceil": "ceil{f}({0})",
    "Sqrt": "sqrt{f}({0})",
    "Exp": "exp{f}({0})",
    "Log": "log{f}({0})",
    "Erf": "erf{f}({0})",
    "Sin": "sin{f}({0})",
    "Cos": "cos{f}({0})",
    "Tanh": "tanh({0})",
    "Sigmoid": "1 / (1 + exp(-{0}))",
    "Relu": "{0} < 0 ? 0 : {0}",
    "PRelu": "{0} < 0 ? {1} * {0} : {0}",
    "Softplus": "{0} > 30 ? {0} : log1p{f}(exp{f}({0}))",
    "Softsign": "{0} / (1 + fabs{f}({0}))",
    "Mish": "{0} * tanh{f}(log1p{f}(exp{f}({0})))",
    "HardSwish": "{0} < -3 ? 0 : {0} > 3 ? {0} : {0} * ({0} + 3) / 6",
}
FLOAT32_FORMULAS = {"Tanh": "fast_tanh({0})", "Sigmoid": "sigmoid({0})", "Relu": "relu({0})"}
#: A division by zero would end the process.
INTEGER_FORMULAS = {"Div": "{1} != 0 ? {0} / {1} : 0"}
CONDITIONS = {
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "And": "{0} && {1}",
    "Or": "{0} || {1}",
    "Xor": "{0} != {1}",
    "Not": "!{0}",
    "IsNaN": "isnan({0}) != 0",
}
#: The operands after the first are these attributes, here with their defaults.
ACTIVATIONS_WITH_SETTINGS: dict[str, tuple[str, dict[str, float]]] = {
    "LeakyRelu": ("{0} < 0 ? {1} * {0} : {0}", {"alpha": 0.01}),
    "Elu": ("{0} < 0 ? {1} * exp_minus_one({0}) : {0}", {"alpha": 1.0}),
    "Selu": (
        "{2} * ({0} < 0 ? {1} * exp_minus_one({0}) : {0})",
        {"alpha": 1.67326324, "gamma": 1.05070098},
    ),
    "HardSigmoid": (
        "{1} * {0} + {2} < 0 ? 0 : {1} * {0} + {2} > 1 ? 1 : {1} * {0} + {2}",
        {"alpha": 0.2, "beta": 0.5},
    ),
}
GELU = {
    b"none": "{0} * (1 + erf{f}({0} * 0.70710678f)) / 2",
    b"tanh": "{0} * (1 + fast_tanh(0.79788456f * ({0} + 0.044715f * {0} * {0} * {0}))) / 2",
}
SUM = "double result = 0;\nfor (int j = 0; j < n; j++) result += x[j];"
MEAN = f"{SUM}\nresult /= n;"
LENGTH = "double result = 0;\nfor (int j = 0; j < n; j++) result += (double)x[j] * x[j];"
LENGTH += "\nresult = sqrt(result);"


def _formula(program: Program, node: Node) -> Sequence[Value]:
    dtype = node.input(0).dtype
    special = FLOAT32_FORMULAS if dtype == np.float32 else {}
    if dtype.kind != "f":
        special = INTEGER_FORMULAS
    return [program.apply(special.get(node.kind, FORMULAS[node.kind]), *_operands(node))]


def _condition(program: Program, node: Node) -> Sequence[Value]:
    return [program.apply(CONDITIONS[node.kind], *_operands(node), dtype=np.bool_)]


def _activation_with_settings(program: Program, node: Node) -> Sequence[Value]:
    formula, defaults = ACTIVATIONS_WITH_SETTINGS[node.kind]
    settings = [node.number(name, default) for name, default in defaults.items()]
    return [program.apply(formula, node.input(0), *settings)]


def _gelu(program: Program, node: Node) -> Sequence[Value]:
    return [program.apply(GELU[node.attributes.get("approximate", b"none")], node.input(0))]


def _is_inf(program: Program, node: Node) -> Sequence[Value]:
    tests = {"detect_positive": "{0} == INFINITY", "detect_negative": "{0} == -INFINITY"}
    formula = " || ".join(test for name, test in tests.items() if node.attributes.get(name, 1))
    return [program.apply(formula or "0", node.input(0), dtype=np.bool_)]


def _where(program: Program, node: Node) -> Sequence[Value]:
    return [program.apply("{0} ? {1} : {2}", *_operands(node), dtype=node.input(1).dtype)]


def cast(program: Program, value: Value, dtype: np.dtype[Any]) -> Value:
    if value.dtype == dtype:
        return value
    if dtype.kind == "b":
        return program.apply("{0} != 0", value, dtype=dtype)
    number = "to_integer({0})" if value.dtype.kind == "f" and dtype.kind != "f" else "{0}"
    return program.apply(f"({c_type(dtype)}){number}", value, dtype=dtype)


def _cast(program: Program, node: Node) -> Sequence[Value]:
    return [cast(program, node.input(0), tensor_dtype_to_np_dtype(node.attributes["to"]))]


def _cast_like(program: Program, node: Node) -> Sequence[Value]:
    return [cast(program, node.input(0), node.input(1).dtype)]


def _extreme(program: Program, sign: str, first: Value, second: Value) -> Value:
    """The larger (sign ">") or smaller number. Unlike fmax and fmin, it passes NaN on."""
    is_nan = " || isnan({0})" if first.dtype.kind == "f" else ""
    return program.apply(f"{{0}} {sign} {{1}}{is_nan} ? {{0}} : {{1}}", first, second)


def _max_or_min(program: Program, node: Node) -> Sequence[Value]:
    extreme = functools.partial(_extreme, program, ">" if node.kind == "Max" else "<")
    return [functools.reduce(extreme, _operands(node))]


def _clip(program: Program, node: Node) -> Sequence[Value]:
    value = node.input(0)
    for sign, position, name in ((">", 1, "min"), ("<", 2, "max")):
        limit = node.number(name, 0) if name in node.attributes else node.optional(position)
        if limit is not None:
            value = _extreme(program, sign, value, limit)
    return [value]


def _concat(program: Program, node: Node) -> Sequence[Value]:
    parts = _operands(node)
    return parts if len(parts) == 1 else [program.concatenate(parts, node.attributes["axis"])]


def _one_hot(program: Program, node: Node) -> Sequence[Value]:
    indices = cast(program, node.input(0), np.dtype(np.int64))
    depth = int(node.constant(1).item())
    off, on = node.constant(2)
    column = reshaped(indices, (*indices.shape, 1))
    operands = column, np.arange(depth), np.array(depth), np.array(on), np.array(off)
    # A negative index counts from the end.
    hot = program.apply("{0} == {1} || {0} + {2} == {1} ? {3} : {4}", *operands, dtype=on.dtype)
    return [rearranged(hot, lambda x: np.moveaxis(x, -1, node.attributes.get("axis", -1)))]


def _best(value: Value, sign: str, result: str) -> str:
    """C that finds the first largest or smallest number. As in torch, a NaN beats them all."""
    better = f"x[j] {sign} x[best]"
    if value.dtype.kind == "f":
        better += " || (isnan(x[j]) && !isnan(x[best]))"
    return f"int best = 0;\nfor (int j = 1; j < n; j++)\n    if ({better}) best = j;\n{result}"


def _reduction(value: Value, kind: str) -> str:
    if kind in ("ReduceMax", "ReduceMin"):
        result = f"const {c_type(value.dtype)} result = x[best];"
        return _best(value, ">" if kind == "ReduceMax" else "<", result)
    return {"ReduceSum": SUM, "ReduceMean": MEAN, "ReduceL2": LENGTH}[kind]


def _reduce(program: Program, node: Node) -> Sequence[Value]:
    node.require(noop_with_empty_axes=0)
    value = node.input(0)
    axes = node.attributes.get("axes")
    if node.optional(1) is not None:
        axes = node.constant(1).ravel().tolist()
    axes = axes or range(len(value.shape))
    return [_drop_axes(program.reduce(value, axes, _reduction(value, node.kind)), axes, node)]


def _arg_max_or_min(program: Program, node: Node) -> Sequence[Value]:
    node.require(select_last_index=0)
    value = node.input(0)
    axes = [node.attributes.get("axis", 0)]
    body = _best(value, ">" if node.kind == "ArgMax" else "<", "const int result = best;")
    return [_drop_axes(program.reduce(value, axes, body, np.int64), axes, node)]


def _softmax(program: Program, node: Node) -> Sequence[Value]:
    value = node.input(0)
    rank = len(value.shape)
    # Before opset 13 it spanned every axis from the given one on.
    axes: Sequence[int] = range(node.attributes.get("axis", 1) % rank, rank)
    if node.opset >= 13:
        axes = [node.attributes.get("axis", -1)]
    largest = program.reduce(value, axes, _reduction(value, "ReduceMax"))
    powers = program.apply("exp{f}({0} - {1})", value, largest)
    total = program.reduce(powers, axes, SUM)
    if node.kind == "Softmax":
        return [program.apply("{0} / {1}", powers, total)]
    return [program.apply("{0} - {1} - log{f}({2})", value, largest, total)]


def _dropout(program: Program, node: Node) -> Sequence[Value]:
    if node.optional(2) is not None and node.constant(2).any():
        raise NotTranslatable("draws random numbers (Dropout)")
    return [node.input(0)]


def _drop_axes(value: Value, axes: Sequence[int], node: Node) -> Value:
    if node.attributes.get("keepdims", 1):
        return value
    return rearranged(value, lambda x: x.squeeze(tuple(axes)))


def _operands(node: Node) -> list[Value]:
    return [node.input(position) for position in range(len(node.inputs))]


OPERATORS: dict[str, Translator] = {
    **dict.fromkeys(FORMULAS, _formula),
    **dict.fromkeys(CONDITIONS, _condition),
    **dict.fromkeys(ACTIVATIONS_WITH_SETTINGS, _activation_with_settings),
    **dict.fromkeys(("Max", "Min"), _max_or_min),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_max_or_min),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"), _reduce),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Concat": _concat,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "IsInf": _is_inf,
    "OneHot": _one_hot,
    "Where": _where,
}
