"""The policy as generated C: translated from its ONNX graph, without torch.

`translate` turns the graph into a `Program`, `source` and `controller` write that as C, and
`library` compiles and calls it. Only numbers and this package's own text reach the C code.
"""
