"""The calls that declare a definition's inputs and outputs."""

from collections.abc import Sequence
from typing import Any, overload

from fusile._core import dense_strides
from fusile._definition import arrays, datatype, layout, pairs
from fusile._definition.datatype import DataType
from fusile._definition.lowering import Lowering
from fusile._definition.recording import Output, recorded
from fusile._definition.values import Extents, Number, Scalar, Tensor, Val, Vector, is_complex

_Flags = bool | Sequence[bool | None]


def _is_strides(argument: object) -> bool:
    return isinstance(argument, Sequence) and any(
        entry is not None and not isinstance(entry, bool) for entry in argument
    )


class Interface(Lowering):
    _path = "fd"

    @overload
    def define_tensor(
        self,
        shape: Sequence[int],
        contiguity: _Flags = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
    ) -> Tensor: ...

    @overload
    def define_tensor(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DataType = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> Tensor: ...

    def define_tensor(self, *args: Any, **kwargs: Any) -> Tensor:
        """Declares the next input to be a tensor.

        In `shape`, -1 is any extent, 1 is an axis that broadcasts, and any other number is fixed.
        `stride_order[i]` is the place of axis `i` in memory, 0 for the fastest. `contiguity` goes
        from the slowest axis to the fastest: True promises that an axis directly continues the
        next, None that its stride is 0, and False nothing. Promises are checked in every call.

        The second form derives all that from an example's `sizes` and `strides`. Extents other than
        1 become -1 unless `static_sizes` is set.
        """
        if "strides" in kwargs or (len(args) > 1 and _is_strides(args[1])):
            return self._define_like(*args, **kwargs)
        return self._define_tensor(*args, **kwargs)

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Tensor:
        """Declares the next input to be like `tensor`: a PyTorch, NumPy or DLPack array."""
        tensor = arrays.known(tensor)
        dtype = datatype.from_library(tensor.dtype)
        is_cpu = tensor.ndim == 0 and not arrays.any_on_gpu([tensor])
        strides = arrays.strides_of(tensor)
        return self._define_like(tensor.shape, strides, dtype, static_sizes, is_cpu)

    def _define_like(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DataType = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> Tensor:
        if 0 in sizes and not any(strides):  # NumPy's empty arrays, which are not expanded
            strides = [s.constant or 1 for s in dense_strides([max(size, 1) for size in sizes])]
        contiguity, stride_order = layout.compute_tensor_descriptor(sizes, strides)
        shape = [size if static_sizes or size == 1 else -1 for size in sizes]
        return self._define_tensor(
            shape=shape,
            contiguity=contiguity,
            dtype=dtype,
            is_cpu=is_cpu,
            stride_order=stride_order,
        )

    @recorded
    def _define_tensor(
        self,
        shape: Sequence[int],
        contiguity: _Flags = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
    ) -> Tensor:
        extents = self._extents(shape)
        if any(extent.constant is not None and extent.constant < -1 for extent in extents):
            raise self._error(f"the shape {shape} has an entry below -1, which means any extent.")
        rank = len(extents)
        if is_cpu and rank:
            raise self._error(
                "is_cpu marks a 0-d host tensor among GPU ones. To run on the CPU, leave it out "
                "and pass CPU tensors."
            )
        order = self._memory_order(stride_order, rank) if stride_order else []
        flags = [contiguity] * rank if isinstance(contiguity, bool) else contiguity
        self._one_for_each_axis("contiguity", flags, rank)

        fixed = [None if extent.constant == -1 else extent for extent in extents]
        axes = order or range(rank)
        if is_complex(dtype):
            tensor = pairs.input(self._recording, datatype.PARTS[dtype], fixed, axes, list(flags))
        else:
            tensor = self._tensor(self._builder.input(self._type(dtype), fixed))
            layout.require_layout(self._builder, tensor._node, axes, list(flags))
        if any(f is None and extents[d].constant != 1 for d, f in zip(axes, flags, strict=True)):
            self._recording.expanded_inputs.append(tensor)
        tensor._order = order if order != sorted(order) else []
        self._recording.declare(tensor)
        return tensor

    @recorded
    def define_scalar(
        self, value: Number | DataType | None = None, dtype: DataType | None = None
    ) -> Scalar:
        """A constant if there is a `value`; otherwise declares the next input to be a number.

        `dtype` defaults to Double, or for a constant to Bool, Int, Double or ComplexDouble as its
        value suggests. An integer too large for Int is a UInt64.
        """
        if isinstance(value, DataType):
            value, dtype = None, value
        if dtype is None or dtype is DataType.Null:
            dtype = DataType.Double if value is None else datatype.of_number(value)
        if value is None:
            scalar = self._scalar_input(dtype)
            self._recording.declare(scalar)
            return scalar
        if not isinstance(value, Number):
            raise self._wrong_type(value, "a number")
        if is_complex(dtype):
            return self._complex_constant(value, datatype.PARTS[dtype])
        if isinstance(value, complex):
            raise self._error(f"{dtype} cannot hold a complex number. Name a complex type.")
        return self._constant(value, self._type(dtype))

    define_constant = define_scalar

    @recorded
    def define_vector(
        self,
        values: int | Extents | None = None,
        dtype: DataType = DataType.Int,
        *,
        size: int | None = None,
    ) -> Vector:
        """A Vector of `values`; or, given a size, declares an input of that many integers."""
        values = size if values is None else values
        kind = self._type(dtype)
        if values is None or not datatype.is_integer(kind):
            raise self._error("a vector holds integers. Give their number, or a list of them.")
        if not isinstance(values, int):
            return Vector(self._sized(extent, kind) for extent in self._extents(values))
        vector = Vector(self._scalar_input(dtype) for _ in range(values))
        self._recording.declare(vector)
        return vector

    @recorded
    def add_output(
        self,
        output: Val,
        alias_input: Val | Sequence[int] | None = None,
        *,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """Makes `execute` return `output`, with its axes in `stride_order` if that is given.

        With `alias_input`, `output` is written into that input instead, and is not returned. If
        either of the two is also added as a plain output, `execute` returns the input itself.
        """
        output = self._val(output)
        if isinstance(alias_input, Val):
            self._update(alias_input, output)
            return
        stride_order = alias_input if stride_order is None else stride_order
        order = self._memory_order(stride_order, output.ndim) if stride_order else None
        self._recording.outputs.append(Output(output, order))
