"""FusionDefinition: record a program once, then call it at any size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from fusile import _reference
from fusile._core import Error, InternalError
from fusile._definition import inspection, later, repro, validation
from fusile._definition.cache import FusionCache
from fusile._definition.fusion import Call, Fusion
from fusile._definition.interface import Interface
from fusile._definition.ops import Operators
from fusile._definition.recording import Recording


class FusionDefinition(Interface):
    """A tensor program, recorded by the calls of nvFuser's Python API.

    ```python
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], dtype=DataType.Float)
        fd.add_output(fd.ops.sum(x * x, dims=[1]))
    (squares,) = fd.execute([array])
    ```

    A subclass may record in `definition` instead. With `id`, this is the earlier definition of
    that `id()`. `max_length` is accepted for nvFuser's scripts, and sets no limit.
    """

    sched = later.Later("fd.sched", later.SCHEDULING)
    segment = later.Later("fd.segment", later.SCHEDULING)
    manual_execute = later.Later("fd.manual_execute", later.SCHEDULING)
    manual_validate = later.Later("fd.manual_validate", later.SCHEDULING)

    def __init__(self, id: int | None = None, max_length: int = 9999) -> None:
        super().__init__(Recording())
        self.ops = self._recording.ops = Operators(self._recording)
        """The ops, such as `fd.ops.add`."""
        self._fusion: Fusion | None = None
        self._run: Callable[[Sequence[Any]], list[Any]] | None = None
        self._last_script: str | None = None
        self._profile: inspection.FusionProfile | None = None
        self._debug_output: str | None = None
        if id is not None:
            self._adopt(FusionCache.get()._with_id(id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None and self._fusion is None:
            self._adopt(FusionCache.get()._add(self._recording))

    def definition(self) -> None:
        """A subclass may record here, in place of a `with` block. It is run when first needed."""

    def _adopt(self, fusion: Fusion) -> None:
        self._recording.finished = True
        self._fusion = fusion
        self._run = None

    @property
    def fusion(self) -> Fusion:
        """The definition as a whole. Asking for it ends the recording."""
        if self._fusion is None:
            with self:
                self.definition()
        assert self._fusion is not None
        return self._fusion

    def execute(self, inputs: Sequence[Any], *, device: object = None, **options: Any) -> list[Any]:
        """Runs the definition, first compiling it if no plan suits these inputs.

        `inputs` are PyTorch, NumPy or DLPack arrays, numbers, and lists for vectors, in the order
        of their declarations. The outputs are of the inputs' library and on their device. Only a
        definition with no tensor input needs `device`: "cpu", "cuda:1", a torch.device or an index.

        Options, all off by default: `save_repro_inputs` for `last_repro_script`, `print_repro`,
        `profile` for `profile`, `capture_debug_output` for `debug_output`, and
        `override_user_schedule`. `_enable_options` and `_disable_options` tune nvFuser's own
        compiler, and are ignored.
        """
        try:
            if self._run is not None and device is None and not options:
                return self._run(inputs)
            return self._execute(inputs, device, **options)
        except InternalError as error:
            script = repro.script(repr(self), inputs, device)
            raise InternalError(f"{error}\n\nThis script reproduces it:\n\n{script}") from None

    def _execute(
        self,
        inputs: Sequence[Any],
        device: object,
        *,
        save_repro_inputs: bool = False,
        print_repro: bool = False,
        profile: bool = False,
        capture_debug_output: bool = False,
        override_user_schedule: bool = False,
        _enable_options: Sequence[str] = (),
        _disable_options: Sequence[str] = (),
        _call: Call | None = None,  # from `validate`, whose evaluator must see the same seed
    ) -> list[Any]:
        fusion = self.fusion
        if hasattr(self, "multidevice_schedule"):
            later.refuse("multidevice_schedule", later.MULTI_DEVICE)
        if hasattr(self, "schedule") and not override_user_schedule:
            later.refuse("schedule", later.SCHEDULING)
        if not fusion._recording.outputs and not fusion._recording.updates:
            raise NotImplementedError("The definition has no outputs. Name them with add_output.")
        if not hasattr(self, "schedule"):
            self._run = fusion._run  # later calls without options skip this method

        call = _call or fusion._prepare(inputs, device)
        if save_repro_inputs:
            self._last_script = repro.script(repr(self), inputs, device)
        if print_repro:
            print(repro.script(repr(self), inputs, device))
        outputs = call.run()
        if profile:
            self._profile = inspection.measure(fusion, call)
        if capture_debug_output:
            self._debug_output = self.last_scheduled_fusion_ir()
        return outputs

    def validate(
        self,
        inputs: Sequence[Any],
        reference_outputs: Sequence[Any] | None = None,
        *,
        device: object = None,
        **options: Any,
    ) -> list[Any]:
        """Executes, raises an AssertionError if a result is wrong, and returns the outputs.

        Without `reference_outputs`, results are compared with an evaluator that shares nothing with
        fusion or code generation. It also checks the inputs that the definition writes to. If the
        tensors are too large for it, it checks a sample of each result, and a warning says how many
        elements.
        """
        if reference_outputs is not None:
            outputs = self.execute(inputs, device=device, **options)
            validation.compare(outputs, reference_outputs, inputs)
            return outputs
        fusion = self.fusion
        call = fusion._prepare(inputs, device)
        outputs = []

        def run() -> list[Any]:
            outputs.extend(self.execute(inputs, device=device, _call=call, **options))
            return call.results_in(outputs)

        builder = fusion._recording.builder
        _reference.validate(builder, call.arguments, run, call.callees, torch=call.in_torch)
        return outputs

    # Source.

    def id(self) -> int:
        """A number that equal definitions share."""
        return self.fusion._id

    def __repr__(self) -> str:
        """Source for a function that records this definition again."""
        if self._fusion is None:  # `repr` must not end the recording
            return repro.function_source(self._recording.source, 0)
        return repro.function_source(self._fusion._recording.source, self._fusion._id)

    def repro_script_for(self, inputs: Sequence[Any] | None = None) -> str:
        """A whole script that makes this definition, and runs it on random data like `inputs`."""
        return repro.script(repro.function_source(self.fusion._recording.source, self.id()), inputs)

    def last_repro_script(self) -> str:
        """The script for the latest `execute` that had `save_repro_inputs=True`."""
        if self._last_script is None:
            raise Error("no inputs were saved. Call execute with save_repro_inputs=True first.")
        return self._last_script

    # Inspection. The flags select nvFuser's levels of detail. Fusile has only one level.

    @property
    def fec(self) -> inspection.ExecutorCache:
        """The plans made so far. Assign a result of `LRUCache.cache_compile` to use its plans."""
        return inspection.ExecutorCache(self.fusion)

    @fec.setter
    def fec(self, plans: inspection.ExecutorCache) -> None:
        if not isinstance(plans, inspection.ExecutorCache):
            raise TypeError(
                f"fd.fec cannot be a {type(plans).__name__}. Assign what `cache_compile` returns, "
                "or another definition's `fec`."
            )
        self._adopt(plans._fusion)

    def fusion_ir(self) -> str:
        """The graph, one primitive to a line."""
        return self.fusion.print_math()

    def last_cuda_code(self, intrinsic_code: bool = False, **_: bool) -> str:
        """The source of the latest call's kernels: CUDA C++ for a GPU, and C++ for the CPU."""
        return self.fusion.print_kernel()

    def cuda_code_for(self, inputs: Sequence[Any], intrinsic_code: bool = False, **_: bool) -> str:
        """The source of the kernels for these inputs. Nothing is built or run."""
        return self.fec.get_cuda_kernel(inputs)

    def last_scheduled_fusion_ir(self, tensor_transforms: bool = False, **_: bool) -> str:
        """The latest call's plan: its guards, and the statements that each step computes."""
        return self.fec.get_most_recent_scheduled_ir()

    def scheduled_fusion_ir_for(
        self, inputs: Sequence[Any], tensor_transforms: bool = False, **_: bool
    ) -> str:
        """The plan for these inputs. Nothing is built or run."""
        return self.fec.get_scheduled_ir(inputs)

    def debug_output(self) -> str | None:
        """The plan of the latest `execute` that had `capture_debug_output=True`."""
        return self._debug_output

    def profile(self) -> inspection.FusionProfile:
        """The kernels' times in the latest `execute` that had `profile=True`."""
        if self._profile is None:
            raise Error("nothing was profiled. Call execute with profile=True first.")
        return self._profile
