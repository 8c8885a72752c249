"""`fd.ops`. Each op is one method, which gives its signature, its docstring and its meaning."""

from fusile._definition import later
from fusile._definition.ops.arithmetic import Arithmetic
from fusile._definition.ops.attention import Attention
from fusile._definition.ops.complex_rules import ComplexRules
from fusile._definition.ops.conversions import Conversions
from fusile._definition.ops.creation import Creation
from fusile._definition.ops.functions import Functions
from fusile._definition.ops.indexing import Indexing
from fusile._definition.ops.products import Products
from fusile._definition.ops.reductions import Reductions
from fusile._definition.ops.shapes import Shapes
from fusile._definition.ops.sorting import Sorting


class Operators(
    Arithmetic,
    Attention,
    ComplexRules,
    Conversions,
    Creation,
    Functions,
    Indexing,
    Products,
    Reductions,
    Shapes,
    Sorting,
):
    """The ops of a FusionDefinition. A Python number serves wherever a Scalar does."""

    scaled_mm = later.Later("scaled_mm", later.BLOCK_SCALING)
    cutlass_nvfp4_grouped_mm = later.Later("cutlass_nvfp4_grouped_mm", later.BLOCK_SCALING)
    nv_block_quantize = later.Later("nv_block_quantize", later.BLOCK_SCALING)
    nv_grouped_block_quantize = later.Later("nv_grouped_block_quantize", later.BLOCK_SCALING)
    preprocess_grouped_matmul_input_sf = later.Later(
        "preprocess_grouped_matmul_input_sf", later.BLOCK_SCALING
    )
