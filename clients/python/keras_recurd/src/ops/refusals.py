"""The one list of what Keras can ask for and the engine lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from recurd._tracer.tensor import Tensor
from recurd.errors import UnsupportedError

MISSING = {
    "image": """
        affine_transform compute_homography_matrix elastic_transform gaussian_blur hsv_to_rgb
        map_coordinates perspective_transform rgb_to_grayscale rgb_to_hsv scale_and_translate
        sobel_edges
    """,
    "linalg": """
        cholesky cholesky_inverse det eig eigh inv jvp lstsq lu_factor matrix_power matrix_rank pinv
        solve solve_triangular svd
    """,
    "math": """
        logdet
    """,
    "numpy": """
        slogdet view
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


def require_value(x: Tensor, name: str, remedy: str) -> Tensor:
    """For an operation whose result has a shape that depends on the data."""
    if x.node.symbolic:
        raise unsupported(
            f"the operation `keras.ops.{name}` in a traced step, as its shape depends on the data",
            remedy,
        )
    return x


def _refusal(module: str, name: str) -> Callable[..., NoReturn]:
    prefix = {"image": "ops.image", "linalg": "ops.linalg"}.get(module, "ops")

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise unsupported(f"the operation `keras.{prefix}.{name}`")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


def add_refusals(namespace: dict[str, Any]) -> None:
    """Gives a module, by its globals, a function for each name that it lacks."""
    module = namespace["__name__"].rpartition(".")[2]
    names = MISSING[module].split()
    namespace.update({name: _refusal(module, name) for name in names if name not in namespace})
