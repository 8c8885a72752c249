"""ONNX's own tests of single nodes, through `fusile.onnx.backend`.

Each one whose ops are all supported must pass, unless it is listed here by what it needs.
"""

import functools
import re
import warnings

import numpy as np
import onnx
import onnx_op_list
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from fusile import Error
from fusile._onnx import ops
from fusile._onnx.reading import all_nodes
from fusile.onnx import backend

# By the refusal that they get, patterns of their names.
LEFT_OUT = {
    "type string is not": "equal_string",
    "kind (sequence|optional)": "identity_(sequence|opt)|if_(seq|opt)",
    "type (float(4|6|8e8m0|8e.m.fnuz)|u?int[24])": "fnuz|float[46]|e8m0|int[24]",
}
# Their own graphs, computed exactly or in their own types, do not give their expected values within
# their tolerances. Those hold a softmax whose every step NumPy has rounded to float16; a float32
# transform's noise in place of 0; and the logarithm of a sum from before it is rounded to 1.
INEXACT = {
    "attention_4d_causal_fp16": {"rtol": 2e-3},
    "dft_inverse": {"atol": 1e-6},
    "logsoftmax_small_log_probability_float16.*expanded(_ver18)?$": {"atol": 2**-10},
    "logsoftmax_small_log_probability_float32.*expanded(_ver18)?$": {"atol": 2**-23},
    "logsoftmax_small_log_probability_float64.*expanded(_ver18)?$": {"atol": 2**-52},
}
SHARES = 8


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [
        case
        for case in every
        if all(ops.is_supported(n.domain, n.op_type) for n in all_nodes(case.model.graph))
    ]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case):
    for refusal, names in LEFT_OUT.items():
        if re.search(f"({names})(?![0-9])", case.name.lower()):
            with pytest.raises(Error, match=refusal):
                backend.prepare(case.model)
            return
    tolerances = {"rtol": case.rtol, "atol": case.atol}
    for name, looser in INEXACT.items():
        tolerances |= looser if re.search(name, case.name) else {}
    prepared = backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        outputs = prepared.run([as_array(x) for x in inputs])
        expected = [np.asarray(as_array(x)) for x in expected]
        Runner.assert_similar_outputs(expected, outputs, **tolerances)


def check_all(chosen):
    failures = []
    for case in chosen:
        try:
            check(case)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:400]}")
    assert chosen
    assert not failures, "\n".join(failures)


@pytest.mark.thorough
@pytest.mark.parametrize("share", range(SHARES))
def test_nodes(share):
    """They take seconds to make, so they are not listed when tests are collected."""
    every = sorted(cases(), key=lambda case: case.name)
    check_all(every[share * len(every) // SHARES : (share + 1) * len(every) // SHARES])


def test_the_page_of_ops_is_current():
    assert onnx_op_list.PAGE.read_text() == onnx_op_list.page()
    assert len(onnx_op_list.supported()) >= 130
