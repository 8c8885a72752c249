"""What each op does with a complex argument. An op that has no rule here refuses one."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fusile._definition.datatype import PARTS, DataType, floating, from_core
from fusile._definition.ops.complex_math import ComplexMath
from fusile._definition.ops.real import RealOperators
from fusile._definition.values import Operand, Val, is_complex

# Ops that only move or add elements, each with the names of its data parameters. Such an op runs
# once on the real parts and once on the imaginary parts.
_LINEAR = {
    **dict.fromkeys(
        [
            *("broadcast", "broadcast_in_dim", "expand", "permute", "reshape", "select", "slice"),
            *("squeeze", "stride_order", "gather", "index_select", "take_along_axis", "triu"),
            *("neg", "segment_set", "set", "sum"),
        ],
        ("arg",),
    ),
    **dict.fromkeys(["add", "sub", "where"], ("lhs", "rhs")),
    "cat": ("tensors",),
    "cumsum": ("arg", "init"),
    "full": ("fill_value",),
    "index_put_accumulate": ("acc", "value"),
    "pad": ("arg", "value"),
    "scatter": ("arg", "src"),
}
# The other linear ops keep the type of their first operand.
_PROMOTING = {"add", "sub", "where"}
# Ops that need no rule, because they only read shapes or parts, or call other ops.
_GENERIC = {
    *("shape", "size", "tensor_sizes", "real", "imag", "embedding_fwd"),
    *("add_alpha", "sub_alpha", "addcmul", "lerp", "var"),
}


class ComplexRules(RealOperators):
    @property
    def _ops(self) -> RealOperators:
        ops: RealOperators = self._recording.ops
        return ops

    def _on_complex(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = method.__name__
        if name in _GENERIC:
            return method(self, *args, **kwargs)
        try:
            _, *given = inspect.signature(method).bind(self, *args, **kwargs).arguments.items()
        except TypeError as error:
            raise TypeError(f"{self._recording.context}: {error}.") from None
        arguments = dict(given)
        if name in _LINEAR:
            return self._on_each_part(name, arguments)
        if rule := getattr(self, f"_{name}_of_complex", None):
            return rule(**arguments)
        if hasattr(ComplexMath, name):
            return self._formula(name, *arguments.values())
        self._refuse_complex("this op takes")

    def _refuse_complex(self, subject: str) -> NoReturn:
        raise self._error(
            f"{subject} no complex values or types. Work on the parts that `real` and `imag` "
            "give, and join them with `complex`."
        )

    def _on_each_part(self, name: str, arguments: dict[str, Any]) -> Val:
        ops, keys = self._ops, _LINEAR[name]
        op: Callable[..., Val] = getattr(ops, name)
        for key, argument in arguments.items():
            if isinstance(argument, DataType) and argument is not DataType.Null:
                arguments[keys[0]] = ops.cast(arguments[keys[0]], argument)
                arguments[key] = from_core(PARTS[argument]) if argument in PARTS else argument
            elif key not in keys and is_complex(argument):
                self._refuse_complex(f"`{key}` takes")
        if not is_complex([*arguments.values()]):  # the cast has made it real
            return op(**arguments)
        if name not in _PROMOTING and not is_complex(arguments[keys[0]]):
            raise self._error(f"`{keys[0]}` is real, and cannot hold a complex value. Cast it.")

        real, imaginary = dict(arguments), dict(arguments)
        for key in keys:
            if isinstance(argument := arguments.get(key), list):
                real[key], imaginary[key] = map(list, zip(*map(self._parts, argument), strict=True))
            elif argument is not None:
                real[key], imaginary[key] = self._parts(argument)
        return self._joined(op(**real), op(**imaginary))

    def _formula(self, name: str, *operands: Operand) -> Val:
        # A complex value promotes as its real part does.
        dtype = floating(self._common(*operands))
        formula = getattr(ComplexMath(self._ops, dtype), name)
        result = formula(*(self._parts(operand, dtype) for operand in operands))
        if isinstance(result, Val):
            return result
        return self._joined(*(self._converted(part, dtype) for part in result))

    # Ops with a rule of their own, which is found by its name.

    def _cast_of_complex(self, arg: Operand, dtype: DataType) -> Val:
        ops = self._ops
        if is_complex(dtype):
            return self._joined(*map(ops.set, self._parts(arg, PARTS[dtype])))
        return ops.ne(arg, 0) if dtype is DataType.Bool else ops.cast(ops.real(arg), dtype)

    def _pow_of_complex(self, lhs: Operand, rhs: Operand) -> Val:
        exponent = self._val(rhs)._constant
        if exponent not in (2, 3):
            return self._formula("pow", lhs, rhs)
        base = self._converted(lhs, floating(self._common(lhs, rhs)))
        return base * base if exponent == 2 else base * base * base

    def _var_mean_of_complex(self, arg: Val, **options: Any) -> tuple[Val, Val]:
        if is_complex([*options.values()]):
            self._refuse_complex("the options take")
        real, imaginary = (self._ops.var_mean(v, **options) for v in self._parts(arg))
        variance = real[0] + imaginary[0]
        variance._standing = real[0]._standing
        return variance, self._joined(real[1], imaginary[1])

    def _matmul_of_complex(self, arg1: Val, arg2: Val) -> Val:
        self._one_type(arg1, arg2)
        (a, b), (c, d) = self._parts(arg1), self._parts(arg2)
        return self._joined(a @ c - b @ d, a @ d + b @ c)

    def _linear_of_complex(self, arg1: Val, arg2: Val, bias: Val | None = None) -> Val:
        self._one_type(arg1, arg2, *([] if bias is None else [bias]))
        (a, b), (c, d), linear = self._parts(arg1), self._parts(arg2), self._ops.linear
        e, f = (None, None) if bias is None else self._parts(bias)
        return self._joined(linear(a, c, e) - linear(b, d), linear(a, d, f) + linear(b, c))
