"""The PyTorch ops that Fusile claims, by their OpInfo names. Run this to write their docs page."""

import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "pytorch-ops.md"

_GROUPS = {
    "Arithmetic": """
        abs add addcdiv addcmul ceil clamp clamp_max clamp_min copysign deg2rad div.floor_rounding
        div.no_rounding_mode div.trunc_rounding float_power floor floor_divide fmax fmin fmod frac
        gcd heaviside hypot lcm ldexp lerp maximum minimum mul nan_to_num neg nextafter pow rad2deg
        reciprocal remainder round round.decimals_3 round.decimals_neg_3 rsub sgn sign square sub
        true_divide trunc __rdiv__ __rmod__ __rpow__ __rsub__
    """,
    "Math functions": """
        acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma log
        log10 log1p log2 logaddexp logaddexp2 logit mvlgamma.mvlgamma_p_3 rsqrt sigmoid sin sinc
        sinh special.entr special.ndtr special.xlog1py sqrt tan tanh xlogy
    """,
    "Comparisons, logic and bits": """
        bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor eq ge
        gt isclose isfinite isinf isnan isneginf isposinf le logical_and logical_not logical_or
        logical_xor lt masked_fill ne signbit where
    """,
    "Casts and copies": "bfloat16 bool clone contiguous double float half int long",
    "Creation": """
        arange eye fill full full_like linspace new_full new_ones new_zeros ones ones_like
        scalar_tensor zeros zeros_like
    """,
    "Views": """
        broadcast_tensors chunk diagonal expand flatten movedim narrow permute reshape select slice
        split split_with_sizes squeeze t transpose unbind unflatten unfold unsqueeze view
    """,
    "Joins, pads and rearrangements": """
        block_diag cat diag diag_embed diagonal_scatter diff flip kron meshgrid.variadic_tensors
        nn.functional.channel_shuffle nn.functional.pad.circular nn.functional.pad.constant
        nn.functional.pad.reflect nn.functional.pad.replicate nn.functional.pad.replicate_negative
        nn.functional.pixel_shuffle nn.functional.pixel_unshuffle nn.functional.unfold repeat roll
        rot90 select_scatter slice_scatter stack tile tril triu
    """,
    "Reductions and scans": """
        all amax amin aminmax any argmax argmin count_nonzero cummax cummin cumprod cumsum dist
        linalg.vector_norm logsumexp max.reduction_no_dim max.reduction_with_dim mean
        min.reduction_no_dim min.reduction_with_dim nanmean nansum prod std std_mean sum
        sum_to_size trace var var_mean
    """,
    "Indexing": """
        __getitem__ gather index_add index_copy index_fill index_put index_reduce.amax
        index_reduce.amin index_reduce.mean index_reduce.prod index_select masked_scatter
        nn.functional.embedding nn.functional.one_hot scatter scatter_add scatter_reduce.amax
        scatter_reduce.amin scatter_reduce.mean scatter_reduce.prod scatter_reduce.sum take
        take_along_dim
    """,
    "Products": """
        addmm addmv addr baddbmm bmm dot einsum linalg.cross matmul mm mv nn.functional.linear outer
        tensordot
    """,
    "Activations": """
        log_softmax nn.functional.celu nn.functional.elu nn.functional.gelu nn.functional.glu
        nn.functional.hardshrink nn.functional.hardsigmoid nn.functional.hardswish
        nn.functional.hardtanh nn.functional.leaky_relu nn.functional.logsigmoid nn.functional.mish
        nn.functional.prelu nn.functional.relu nn.functional.relu6 nn.functional.selu
        nn.functional.silu nn.functional.softmin nn.functional.softplus nn.functional.softshrink
        nn.functional.softsign nn.functional.tanhshrink nn.functional.threshold softmax
    """,
    "Normalisations": """
        native_batch_norm native_group_norm native_layer_norm nn.functional.batch_norm
        nn.functional.cosine_similarity nn.functional.group_norm nn.functional.instance_norm
        nn.functional.layer_norm nn.functional.local_response_norm nn.functional.normalize
        nn.functional.rms_norm
    """,
    "Pooling and resampling": """
        nn.functional.adaptive_avg_pool1d nn.functional.adaptive_avg_pool2d
        nn.functional.adaptive_avg_pool3d nn.functional.adaptive_max_pool1d
        nn.functional.adaptive_max_pool2d nn.functional.adaptive_max_pool3d nn.functional.avg_pool1d
        nn.functional.avg_pool2d nn.functional.avg_pool3d nn.functional.grid_sample
        nn.functional.interpolate.bicubic nn.functional.interpolate.bilinear
        nn.functional.interpolate.linear nn.functional.interpolate.nearest
        nn.functional.interpolate.nearest-exact nn.functional.interpolate.trilinear
        nn.functional.max_pool1d nn.functional.max_pool2d nn.functional.max_pool3d
    """,
    "Convolutions": """
        nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d
        nn.functional.conv_transpose1d nn.functional.conv_transpose2d nn.functional.conv_transpose3d
    """,
    "Losses": """
        nn.functional.binary_cross_entropy nn.functional.binary_cross_entropy_with_logits
        nn.functional.cosine_embedding_loss nn.functional.cross_entropy
        nn.functional.hinge_embedding_loss nn.functional.huber_loss nn.functional.kl_div
        nn.functional.l1_loss nn.functional.margin_ranking_loss nn.functional.mse_loss
        nn.functional.nll_loss nn.functional.poisson_nll_loss nn.functional.smooth_l1_loss
        nn.functional.soft_margin_loss nn.functional.triplet_margin_loss
    """,
}
CLAIMED = [name for names in _GROUPS.values() for name in names.split()]

_INTRODUCTION = """\
# PyTorch ops that fuse

<!-- Written by tests/python/support/torch_op_list.py. -->

Each op here is tested on PyTorch's own OpInfo samples in float32, bfloat16 and int64, with
fallbacks off. Ops that PyTorch composes from these fuse too. Names are OpInfo's, with `F` for
`torch.nn.functional`; a suffix names a mode. [PyTorch](pytorch.md) covers random ops and fallbacks.

These forms of them are fallbacks: indexing by a boolean mask (`x[mask] = number` fuses),
`F.embedding` with `max_norm`, and `F.one_hot` without `num_classes`.

To test them all: `pytest -m slow tests/python/pytorch/test_torch_ops.py`.
"""


def page():
    sections = [_INTRODUCTION]
    for title, names in _GROUPS.items():
        spelled = [f"`{name}`".replace("nn.functional.", "F.") for name in names.split()]
        sections.append(
            f"## {title}\n\n{textwrap.fill(', '.join(spelled), 100, break_on_hyphens=False)}\n"
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
