"""The one list of what Keras can ask for and the engine lacks."""

from __future__ import annotations

from typing import Any, Callable, NoReturn

from recurd.errors import UnsupportedError

MISSING = {
    "core": """
        associative_scan cond custom_gradient fori_loop grad map remat scan scatter scatter_update
        slice_update switch vectorized_map while_loop
    """,
    "image": """
        affine_transform elastic_transform gaussian_blur hsv_to_rgb map_coordinates
        perspective_transform resize rgb_to_grayscale rgb_to_hsv scale_and_translate sobel_edges
    """,
    "linalg": """
        cholesky cholesky_inverse det eig eigh inv jvp lstsq lu_factor matrix_power matrix_rank pinv
        solve solve_triangular svd
    """,
    "math": """
        cdist erfc erfinv extract_sequences fft fft2 gammainc ifft2 irfft istft logdet rfft
        segment_max segment_min segment_prod segment_sum stft
    """,
    "nn": """
        adaptive_average_pool adaptive_max_pool batch_normalization binary_crossentropy
        categorical_crossentropy celu conv_transpose ctc_decode ctc_loss depth_to_space
        depthwise_conv dot_product_attention fold glu hard_shrink hard_tanh multi_hot psnr
        separable_conv soft_shrink space_to_depth sparse_categorical_crossentropy sparse_plus
        sparse_sigmoid sparsemax tanh_shrink threshold unfold
    """,
    "numpy": """
        arccosh arcsinh arctanh argsort bartlett bincount bitwise_and bitwise_invert
        bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor column_stack conj
        conjugate cross cumprod diagonal digitize empty heaviside hstack i0 imag inner isin isneginf
        isposinf isreal kaiser kron lcm ldexp left_shift logaddexp2 logspace median meshgrid
        nan_to_num nextafter nonzero percentile ptp quantile real right_shift rot90 searchsorted
        select signbit sinc slogdet sort trace trapezoid trunc unique unravel_index vander vdot
        vectorize view vstack
    """,
    "random": """
        beta binomial gamma
    """,
}


def unsupported(what: str, remedy: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"recurd does not support {what}",
        remedy or "Write it with other operations, or compute it with NumPy outside the model.",
    )


def refuse_layout(sparse: Any, ragged: Any = False) -> None:
    if sparse or ragged:
        kind = "sparse" if sparse else "ragged"
        raise unsupported(f"{kind} tensors", "Use dense tensors, padded if need be.")


def _refusal(module: str, name: str) -> Callable[..., NoReturn]:
    prefix = {"random": "random", "image": "ops.image", "linalg": "ops.linalg"}.get(module, "ops")

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise unsupported(f"the operation `keras.{prefix}.{name}`")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


def add_refusals(namespace: dict[str, Any]) -> list[str]:
    """Gives a module, by its globals, a function for each name that it lacks. Returns the names."""
    module = namespace["__name__"].rpartition(".")[2]
    names = MISSING[module].split()
    namespace.update({name: _refusal(module, name) for name in names})
    return names
