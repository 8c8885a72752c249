"""`fusile.onnx.InferenceSession`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusile._core import Error
from fusile._onnx import types
from fusile._onnx.options import CPU_PROVIDER, RunOptions, SessionOptions
from fusile._onnx.reading import Declared, Network, PathOrBytes
from fusile._onnx.runner import Runner

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class NodeArg(NamedTuple):
    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, compiled for the CPU at its first run. Threads may share it."""

    def __init__(
        self,
        path_or_bytes: PathOrBytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Raises a `fusile.Error` that lists every node which is not supported."""
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(
                f"a session takes a path or bytes, not a {type(path_or_bytes).__name__}."
            )
        self._options = sess_options or SessionOptions()
        self.set_providers(providers)
        network = Network(path_or_bytes)
        fixed = getattr(self._options, "_dimensions", {})  # ONNX Runtime's own options lack this
        for given in [*network.inputs, *network.outputs]:
            for axis, dim in enumerate(given.shape or ()):
                given.shape[axis] = fixed.get(dim, dim)  # type: ignore[index]
        self._runner = Runner(network, self._options.intra_op_num_threads)
        self._inputs = [given.name for given in network.inputs]
        self._outputs = {output.name: i for i, output in enumerate(network.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of those names, or else all, as NumPy arrays."""
        if run_options is not None and run_options.terminate:
            raise Error("the run's options say to terminate it.")
        if len(input_feed) != len(self._inputs) or any(n not in input_feed for n in self._inputs):
            raise Error(f"{self._fault_in(input_feed)}. The model takes {self._inputs}.")
        for name in output_names or ():
            if name not in self._outputs:
                raise Error(f"there is no output {name!r}. The model gives {list(self._outputs)}.")
        outputs = self._runner.run([input_feed[name] for name in self._inputs])
        return [outputs[self._outputs[name]] for name in output_names] if output_names else outputs

    def _fault_in(self, feed: Mapping[str, Any]) -> str:
        for name in feed:
            if name in self._runner.network.initialisers:
                return f"{name!r} is an initialiser, and those are frozen"
            if name not in self._inputs:
                return f"there is no input {name!r}"
        return f"input {next(name for name in self._inputs if name not in feed)!r} is missing"

    def get_inputs(self) -> list[NodeArg]:
        return [_described(given) for given in self._runner.network.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_described(output) for output in self._runner.network.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Always empty, since all initialisers are frozen."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        model = self._runner.network.proto
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: object = None
    ) -> None:
        """As in ONNX Runtime, an unavailable provider warns, and the CPU is used instead."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != CPU_PROVIDER:
                warnings.warn(f"{name!r} is not available, so the CPU is used.", stacklevel=3)


def _described(declared: Declared) -> NodeArg:
    kind = f"tensor({types.name_of(declared.code)})"
    return NodeArg(declared.name, kind, list(declared.shape or ()))
