"""The TensorFlow operations that a file may hold."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from importlib import import_module

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfp_robust.adapters.guard import Refused

# TensorFlow's families of operations that compute on tensors and variables, and the few members that do more.
FAMILIES = """array bitwise control_flow cudnn_rnn functional image linalg list lookup manip math nn optional random
    resource_variable special_math spectral state stateful_random stateless_random string training"""
NOT_ONLY_COMPUTING = "Abort ImmutableConst InitializeTableFromTextFile InitializeTableFromTextFileV2 RemoteCall"
OTHERS = """Assert Print HistogramSummary ImageSummary MergeSummary ScalarSummary DecodeRaw ParseExample ParseExampleV2
    StringToNumber DynamicPartition DynamicStitch TensorArrayV3 TensorArrayGatherV3 TensorArrayReadV3
    TensorArrayScatterV3 TensorArraySizeV3 TensorArrayWriteV3 ShardedFilename"""
MODULES = [*(f"gen_{family}_ops" for family in FAMILIES.split()), "gen_stateless_random_ops_v2"]
REGISTERED = frozenset(name for name in dir(tf.raw_ops) if name[0].isupper())
ALLOWED = REGISTERED & {
    *(name for module in MODULES for name in dir(import_module(f"tensorflow.python.ops.{module}"))),
    *OTHERS.split(),
} - set(NOT_ONLY_COMPUTING.split())
CONSOLE = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")
CHECKPOINT_WRITES = ("SaveV2", "MergeV2Checkpoints")


def check_node(node: NodeDef, functions: Collection[str] = ()) -> None:
    """Refuse a node unless it only computes, or calls `functions`, which the caller checks."""
    stream = node.attr["output_stream"].s if "output_stream" in node.attr else b"stderr"
    if node.op not in ALLOWED and node.op not in functions and not (node.op == "PrintV2" and stream in CONSOLE):
        raise _refusal(node.op)
    for called in functions_of(node):
        if called.name not in functions:
            raise _refusal(called.name)


def functions_of(node: NodeDef) -> list[NameAttrList]:
    """The functions that a node names in its attributes, such as the body of a loop."""
    values = node.attr.values()
    return [called for value in values for called in ([value.func] if value.HasField("func") else value.list.func)]


def checked(original: MetaGraphDef) -> MetaGraphDef:
    """A SavedModel's graph as it is safe to load, or a refusal.

    TensorFlow 2 writes two functions that save and restore the checkpoint, and its loader runs neither. They are left
    out, so that nothing else can call them.
    """
    meta = MetaGraphDef()
    meta.CopyFrom(original)
    library, nodes = meta.graph_def.library.function, meta.graph_def.node
    if meta.HasField("object_graph_def"):  # then only functions are run
        saver = {_node_name(meta.saver_def.save_tensor_name), _node_name(meta.saver_def.restore_op_name)}
        unused = {node.attr["f"].func.name for node in nodes if node.name in saver and "f" in node.attr}
        for index in reversed(range(len(library))):
            if library[index].signature.name in unused:
                del library[index]
        runnable = []
    else:
        saver = _saver_nodes(meta)
        runnable = [node for node in nodes if node.name not in saver]
    functions = {function.signature.name for function in library} - REGISTERED
    for node in [*runnable, *(node for function in library for node in function.node_def)]:
        check_node(node, functions)
    return meta


def _saver_nodes(meta: MetaGraphDef) -> set[str]:
    """The file operations of a TensorFlow 1 graph, if they are a saver's.

    A saver reads the checkpoint that the loader names, restoring does not write, and nothing else runs either.
    """
    nodes, saver = meta.graph_def.node, meta.saver_def
    filename = [_node_name(saver.filename_tensor_name)]
    reads = {node.name for node in nodes if node.op == "RestoreV2" and [*map(_node_name, node.input[:1])] == filename}
    writes = {node.name for node in nodes if node.op in CHECKPOINT_WRITES}
    if _node_name(saver.restore_op_name) in _dependents(nodes, writes):
        raise _refusal("SaveV2")
    entries = [*meta.signature_def.values(), *(part for key, part in meta.collection_def.items() if key != "savers")]
    named = b"".join(entry.SerializeToString() for entry in entries)
    if any(name.encode() in named for name in _dependents(nodes, reads | writes)):
        return set()
    return reads | writes


def _dependents(nodes: Iterable[NodeDef], names: set[str]) -> set[str]:
    """`names`, and every node that cannot run without one of them."""
    readers = defaultdict(list)
    for node in nodes:
        for source in node.input:
            readers[_node_name(source)].append(node.name)
    found, waiting = set(names), list(names)
    while waiting:
        new = set(readers[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def _node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def _refusal(operation: str) -> Refused:
    return Refused(f"a {operation!r} operation, which is not known to be free of code and of access to files")
