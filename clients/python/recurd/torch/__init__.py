"""PyTorch's modules on a recurd daemon. See docs/pytorch.md."""

from recurd.torch import _arithmetic, _dispatch, _layers, _losses, _recurrent, _shaping  # noqa: F401
from recurd.torch._fitting import fit
from recurd.torch._jobs import submit
from recurd.torch._preparing import prepare, release
from recurd.torch._serving import export, publish

__all__ = ["export", "fit", "prepare", "publish", "release", "submit"]
