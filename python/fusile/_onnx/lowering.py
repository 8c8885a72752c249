"""Walks a network's nodes, and builds the graph.

Protobuf's repeated fields are sliced before they are walked, which is much quicker.
"""

import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto

from fusile._core import Builder, DType, Error, InternalError, Size, Value
from fusile._onnx import functions, ops, types
from fusile._onnx.context import Context, NeedsValue
from fusile._onnx.guards import NeedsCall
from fusile._onnx.reading import MOST_SETTINGS, Network, all_nodes, domain_of, in_order
from fusile._onnx.stored import Stored
from fusile._onnx.tensor import Tensor

# A name maps to None if its node could not be lowered.
Scope = MutableMapping[str, Tensor | Stored | Error | None]


class Lowering:
    """Continues past a node that fails, so that all the errors can be reported at once."""

    def __init__(self, network: Network, context: Context) -> None:
        self._network, self._c = network, context
        self._faults: dict[str, list[str]] = {fault: [] for fault in network.faults}
        # The inputs whose data each value is computed from.
        self._sources: dict[Value, frozenset[str]] = {}
        # As in ONNX Runtime, a run of arithmetic on float16 stays in float32, where a square does
        # not overflow. These are the values before they were rounded.
        self._unrounded: dict[Value, Tensor] = {}
        # Exporters repeat constants and the arithmetic of shapes, often in most of a file's nodes.
        self._lowered: dict[object, list[Tensor]] = {}
        self._scope: Scope = dict(network.initialisers)
        # What each node needs from a call, by the node's description.
        self.needs: dict[str, str] = {}
        self.wanted_inputs: set[str] = set()  # the inputs whose values are needed

    def add_input(self, name: str, tensor: Tensor | None, is_data: bool = True) -> None:
        self._scope[name] = tensor
        if tensor is not None and is_data:
            self._sources[tensor.value] = frozenset([name])

    def run(self) -> list[Tensor] | None:
        """The outputs, unless the graph `needs` something. Raises an Error if it has faults."""
        graph, opsets = self._network.proto.graph, self._network.opsets
        for node in all_nodes(graph):
            if not ops.is_supported(domain_of(node), node.op_type):
                name = f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type
                self._add_fault(f"the op {name!r} is not supported.", node)
        self._lower_nodes(graph.node, self._scope, opsets)
        outputs = []
        for info in graph.output:
            try:
                outputs.append(self._find(info.name, self._scope))
            except Error as error:
                self._faults[f"an output: {error}"] = []
        if self._faults:
            listed = "".join(f"\n  {_listed(*entry)}" for entry in self._faults.items())
            raise Error(f"Fusile cannot run {self._network.title}:{listed}")
        found = [output for output in outputs if output is not None]
        return found if len(found) == len(outputs) else None

    def _add_fault(self, fault: str, node: NodeProto) -> None:
        self._faults.setdefault(fault, []).append(_name_of(node))

    def _lower_nodes(
        self, nodes: Sequence[NodeProto], scope: Scope, opsets: Mapping[str, int]
    ) -> None:
        for node in in_order(nodes):
            outputs: Sequence[Tensor | None] = ()
            try:
                if ops.is_supported(domain_of(node), node.op_type):
                    self._c.b.set_context(-1, f"{node.op_type} {_name_of(node)}")
                    outputs = self._lower_node(node, scope, opsets)
            except NeedsValue as need:
                self._want(need.tensor, node)
            except NeedsCall as need:
                self.needs[f"{node.op_type} {_name_of(node)}"] = str(need)
            except InternalError:
                raise
            except ops.MALFORMED as error:
                cause = str(error).removeprefix(f"{node.op_type} {_name_of(node)}: ")
                self._add_fault(f"{node.op_type}: {cause.splitlines()[0].rstrip('.')}.", node)
            for i, name in enumerate(node.output[:]):
                scope[name] = outputs[i] if i < len(outputs) else None

    def _want(self, tensor: Tensor, node: NodeProto) -> None:
        """Asks for the values of the inputs behind `tensor`. Each set of values gets its own graph,
        so this is allowed only for small inputs, such as a shape."""
        sources = self._sources.get(tensor.value, frozenset())
        what = "its condition" if node.op_type == "If" else "a size or a setting"
        if not sources:
            self._add_fault(f"{node.op_type}: {what} needs ops that only kernels compute.", node)
        elif all(given.may_be_setting for given in self._network.inputs if given.name in sources):
            self.wanted_inputs |= sources
            self.needs[f"{node.op_type} {_name_of(node)}"] = f"the value of input {min(sources)!r}"
        else:
            self._add_fault(f"{node.op_type}: {what} is computed from data.", node)

    def _find(self, name: str, scope: Scope) -> Tensor | None:
        if name not in scope:
            raise Error(f"nothing gives {name!r}.")
        found = scope[name]
        if isinstance(found, Error):
            raise found
        if isinstance(found, Stored):
            found = scope[name] = self._c.frozen(found)
        return found

    def _lower_node(
        self, node: NodeProto, scope: Scope, opsets: Mapping[str, int]
    ) -> Sequence[Tensor | None]:
        inputs = [self._find(name, scope) if name else None for name in node.input[:]]
        given = [each for each in inputs if each is not None]
        if len(given) < sum(map(bool, node.input[:])):
            return ()
        if node.op_type != "DequantizeLinear" and any(x.value in self._c.four_bits for x in given):
            raise Error("the types int4 and uint4 are supported only in DequantizeLinear")
        key = domain_of(node), node.op_type
        if key == ("", "If"):
            return self._lower_branch(node, given[0], scope, opsets)
        if key not in ops.TABLE:
            return self._lower_definition(node, inputs, opsets)

        self._c.opset, self._c.output_count = opsets.get(key[0], 0), len(node.output)
        if any(math.prod(each.t.dims[:]) > MOST_SETTINGS for each in node.attribute[:]):
            return self._apply(node, inputs)  # The key would copy a weight.
        settings = [each.SerializeToString() for each in node.attribute[:]]
        form = key, self._c.opset, *map(bool, node.output[:]), *settings
        identity = form, *[x and x.value for x in inputs]
        if identity not in self._lowered:
            self._lowered[identity] = self._apply(node, inputs)
        return self._lowered[identity]

    def _apply(self, node: NodeProto, inputs: list[Tensor | None]) -> list[Tensor]:
        op = ops.TABLE[domain_of(node), node.op_type]
        given = [each for each in inputs if each is not None]
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        first_float = next((x.dtype for x in given if x.is_float), None)
        if first_float is DType.F16 and node.op_type in ops.ARITHMETIC:
            wide = [x and (self._unrounded.get(x.value) or x.wide()) for x in inputs]
            outputs = [*map(self._rounded, op(self._c, wide, attributes))]
        else:
            outputs = [*op(self._c, inputs, attributes)]
        if len(outputs) < len(node.output) and node.output[len(outputs)]:
            raise Error(f"it has {len(node.output)} outputs, but gives {len(outputs)}")
        sources = frozenset[str]().union(
            *(self._sources.get(x.value, ()) for x in given if node.op_type not in ops.OF_SHAPE)
        )
        if not sources:
            return [self._folded(output) for output in outputs]
        self._sources.update({output.value: sources for output in outputs})
        return outputs

    def _rounded(self, tensor: Tensor) -> Tensor:
        if tensor.dtype is not DType.F32:
            return tensor
        rounded = tensor.to(DType.F16)
        self._unrounded[rounded.value] = tensor
        return rounded

    def _folded(self, tensor: Tensor) -> Tensor:
        """Folds a single number that is known, so that it needs no kernel."""
        is_single = all(extent == 1 for extent in tensor.shape)
        if not is_single or (known := self._c.known(tensor)) is None:
            return tensor
        number = known[0] if isinstance(known[0], float) else known[0].constant
        if number is None and tensor.is_float:  # A formula is computed in int64.
            return tensor
        if number is None:
            assert isinstance(known[0], Size)
            return self._c.index(tensor.shape, known[0]).to(tensor.dtype)
        return tensor.like(number).apply(Builder.expand, tensor.shape)

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._c.frozen(self._network.tensors.read(attribute.t))
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if attribute.type == AttributeProto.STRING else value

    def _lower_branch(
        self, node: NodeProto, condition: Tensor, scope: Scope, opsets: Mapping[str, int]
    ) -> list[Tensor | None]:
        (is_true,) = self._c.integers(condition)
        branches: dict[str, GraphProto] = {each.name: each.g for each in node.attribute}
        graph = branches["then_branch" if is_true else "else_branch"]
        own: Scope = {each.name: self._network.tensors.read(each) for each in graph.initializer}
        inner = ChainMap(own, scope)
        self._lower_nodes(graph.node, inner, opsets)
        return [self._find(info.name, inner) for info in graph.output]

    def _lower_definition(
        self, node: NodeProto, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]
    ) -> list[Tensor | None]:
        """Lowers an op that ONNX defines as a function of other ops."""
        described = [
            (types.code_of(x.dtype), [n.constant for n in x.shape]) if x else None for x in inputs
        ]
        body = functions.expand(node, described, opsets[""])
        scope: Scope = {name: x for name, x in zip(body.input, inputs, strict=False) if x}
        self._lower_nodes(body.node, scope, {"": functions.opset_of(body)})
        wanted = zip(body.output, node.output, strict=False)
        return [self._find(inner, scope) if outer else None for inner, outer in wanted]


def _name_of(node: NodeProto) -> str:
    """A name from the file is always quoted, with its control characters escaped."""
    return repr(node.name) if node.name or not node.output else f"with output {node.output[0]!r}"


def _listed(fault: str, nodes: list[str]) -> str:
    if not nodes:
        return fault
    return f"{fault} Node{'s' * (len(nodes) > 1)} {', '.join(nodes)}."
