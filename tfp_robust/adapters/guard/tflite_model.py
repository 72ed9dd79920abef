"""A TFLite model may hold built-in operators and its own weights."""

import math

from ai_edge_litert import schema_py_generated as schema

from tfp_robust.adapters.guard import Refused

CUSTOM = (schema.BuiltinOperator.CUSTOM, schema.BuiltinOperator.DELEGATE, schema.BuiltinOperator.STABLEHLO_CUSTOM_CALL)
MOST_NUMBERS = 2**31
"""In one tensor. A small file can declare tensors that would fill the memory."""


def check(content: bytes) -> None:
    """Refuse custom and Flex operators, weights in other files and huge tensors, before a runtime sees the file."""
    model = schema.Model.GetRootAs(content)
    for code in map(model.OperatorCodes, range(model.OperatorCodesLength())):
        if code.BuiltinCode() in CUSTOM or code.DeprecatedBuiltinCode() in CUSTOM:
            name = (code.CustomCode() or b"").decode(errors="replace")[:60]
            if name.startswith("Flex"):
                raise Refused(f"the operator {name!r}, through which any of TensorFlow's operations can run")
            raise Refused(f"the custom operator {name!r}, which needs code from elsewhere")
    if model.ExternalBuffersLength() or model.ExternalBufferGroupsLength():
        raise Refused("weights that are stored in another file")
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            if tensor.ShapeLength() and math.prod(tensor.ShapeAsNumpy()[:16].tolist()) > MOST_NUMBERS:
                raise Refused(f"a tensor of more than {MOST_NUMBERS:,} numbers")
