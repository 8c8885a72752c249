"""The ops on real numbers, from which those on complex ones are made."""

from fusile._definition.ops.arithmetic import Arithmetic
from fusile._definition.ops.attention import Attention
from fusile._definition.ops.conversions import Conversions
from fusile._definition.ops.creation import Creation
from fusile._definition.ops.functions import Functions
from fusile._definition.ops.indexing import Indexing
from fusile._definition.ops.products import Products
from fusile._definition.ops.reductions import Reductions
from fusile._definition.ops.shapes import Shapes
from fusile._definition.ops.sorting import Sorting


class RealOperators(
    Arithmetic,
    Attention,
    Conversions,
    Creation,
    Functions,
    Indexing,
    Products,
    Reductions,
    Shapes,
    Sorting,
):
    pass
