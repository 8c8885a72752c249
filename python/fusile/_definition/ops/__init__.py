"""`fd.ops`. Each op is one method, which gives its signature, its docstring and its meaning."""

from fusile._definition import later
from fusile._definition.ops.complex_rules import ComplexRules


class Operators(ComplexRules):
    """The ops of a FusionDefinition. A Python number serves wherever a Scalar does."""

    scaled_mm = later.Later("scaled_mm", later.BLOCK_SCALING)
    cutlass_nvfp4_grouped_mm = later.Later("cutlass_nvfp4_grouped_mm", later.BLOCK_SCALING)
    nv_block_quantize = later.Later("nv_block_quantize", later.BLOCK_SCALING)
    nv_grouped_block_quantize = later.Later("nv_grouped_block_quantize", later.BLOCK_SCALING)
    preprocess_grouped_matmul_input_sf = later.Later(
        "preprocess_grouped_matmul_input_sf", later.BLOCK_SCALING
    )
