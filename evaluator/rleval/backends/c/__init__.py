"""The policy as generated C: translated from its ONNX graph, without torch.

`translate` turns the graph into a `Program`, `source` and `controller` write that as C, and
`library` compiles and calls it. `selftest` writes a program that checks and times it elsewhere.
Only numbers, the user's prefix and this package's own text reach the C code.
"""
