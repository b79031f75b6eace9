"""Stands in for `tensorflow`. docs/loops.md lists what it has."""

import functools
import logging
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import ops

import recurd as keras
from recurd import GradientTape, Tensor
from recurd._arguments import missing_name
from recurd._data import pipeline as _data
from recurd._data import strings as _strings
from recurd._data.elements import TensorSpec
from recurd._tracer.operators import TensorShape
from recurd.compat import (
    _checkpoints,
    _config,
    _ctc,
    _functions,
    _images,
    _random,
    _selections,
    _summary,
)
from recurd.compat._config import device
from recurd.compat._functions import Variable, function
from recurd.compat._modules import ELSEWHERE, namespace
from recurd.compat._selections import SparseTensor
from recurd.compat._spelling import spelled

__all__ = [
    "GradientTape",
    "SparseTensor",
    "Tensor",
    "TensorShape",
    "TensorSpec",
    "Variable",
    "device",
    "function",
    "keras",
]

# The first TensorFlow with Keras 3, for programs that compare versions.
__version__ = "2.16.1"
# Makes it a package, so that `from recurd.compat.tf.keras.layers import LSTM` works.
__path__: list[str] = []

float32, float64 = np.dtype("float32"), np.dtype("float64")
int32, int64, uint8, bool = map(np.dtype, ("int32", "int64", "uint8", "bool"))
string = "string"
newaxis = None


def _operations(names: str, module: ModuleType = ops) -> dict[str, Any]:
    return {name: spelled(name, getattr(module, name)) for name in names.split()}


# These mean the same in keras.ops.
_ARITHMETIC = _operations(
    "abs add cos divide equal exp floor greater greater_equal less less_equal logical_and "
    "logical_not logical_or maximum minimum multiply negative not_equal pow reduce_all reduce_any "
    "reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum round sigmoid sign "
    "sin sqrt square subtract tanh"
)
_MOVEMENT = _operations(
    "broadcast_to cast clip_by_norm clip_by_value concat constant convert_to_tensor einsum "
    "fill gather ones ones_like range rank reshape reverse sequence_mask "
    "size squeeze stack stop_gradient tensordot tile unstack where zeros zeros_like"
)
_OWN = _operations(
    "argmax argmin clip_by_global_norm cumsum expand_dims identity matmul one_hot print "
    "scan shape split transpose",
    _functions,
)
_SELECTING = _operations("boolean_mask gather_nd", _selections)
globals().update(_ARITHMETIC, **_MOVEMENT, **_OWN, **_SELECTING)

math = namespace(
    "tf.math",
    **_ARITHMETIC,
    **_operations(
        "ceil divide_no_nan erf erfc erfinv is_finite is_nan l2_normalize lgamma log log1p "
        "reduce_std reduce_variance rsqrt softplus squared_difference"
    ),
    **_operations(
        "argmax argmin cumsum digamma top_k unsorted_segment_max unsorted_segment_mean "
        "unsorted_segment_min unsorted_segment_sum",
        _functions,
    ),
)
nn = namespace(
    "tf.nn",
    **_operations("elu l2_normalize log_softmax relu selu sigmoid silu softmax softplus tanh"),
    **_operations(
        "embedding_lookup sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits "
        "sparse_softmax_cross_entropy_with_logits top_k",
        _functions,
    ),
    **_operations("ctc_beam_search_decoder ctc_greedy_decoder", _ctc),
)
sparse = namespace("tf.sparse", SparseTensor=SparseTensor, **_operations("to_dense", _selections))
compat = namespace(
    "tf.compat",
    v1=namespace(
        "tf.compat.v1",
        "TensorFlow 1's sessions are not supported. Use tf.keras.",
        scan=_OWN["scan"],
        **_SELECTING,
        nn=namespace(
            "tf.compat.v1.nn",
            "Look in tf.nn.",
            **_operations("ctc_greedy_decoder ctc_loss", _ctc),
            ctc_beam_search_decoder=spelled(
                "ctc_beam_search_decoder", _ctc.merging_beam_search_decoder
            ),
        ),
    ),
)
_DECODING = _operations("decode_png", _images)
io = namespace(
    "tf.io",
    "Read the data in Python, or with TensorFlow's own tf.data, which fit takes.",
    **_DECODING,
    **_operations("read_file", _images),
)
image = namespace(
    "tf.image",
    "Prepare the images in Python, or with TensorFlow's own tf.data, which fit takes.",
    **_DECODING,
    **_operations("convert_image_dtype resize", _images),
)
linalg = namespace("tf.linalg", **_operations("global_norm matmul", _functions))
random = namespace(
    "tf.random",
    "Use recurd.random.",
    set_seed=_random.set_seed,
    **_operations("categorical normal truncated_normal uniform", _random),
)
signal = namespace("tf.signal", "Use keras.ops.stft, rfft and the like.", rfft=_functions.rfft)
test = namespace(
    "tf.test", is_gpu_available=_config.is_gpu_available, gpu_device_name=_config.gpu_device_name
)
config = namespace(
    "tf.config",
    "The daemon's flags choose its devices: see docs/daemon.md.",
    list_physical_devices=_config.list_physical_devices,
    experimental=namespace(
        "tf.config.experimental",
        "The daemon's flags set its memory: see docs/daemon.md.",
        list_physical_devices=_config.list_physical_devices,
        get_device_details=_config.get_device_details,
        get_memory_growth=_config.get_memory_growth,
        set_memory_growth=_config.set_memory_growth,
    ),
)
data = namespace(
    "tf.data",
    Dataset=_data.Dataset,
    AUTOTUNE=_data.AUTOTUNE,
    experimental=namespace("tf.data.experimental", AUTOTUNE=_data.AUTOTUNE),
)
strings = namespace(
    "tf.strings",
    "Use the methods of Python's strings, or re.",
    lower=_strings.lower,
    reduce_join=_strings.reduce_join,
    regex_replace=_strings.regex_replace,
    split=_strings.split,
    unicode_split=_strings.unicode_split,
)
summary = namespace(
    "tf.summary",
    "Only scalars can be written.",
    create_file_writer=_summary.create_file_writer,
    scalar=_summary.scalar,
)
train = namespace(
    "tf.train",
    "Optimizers are in tf.keras.optimizers.",
    Checkpoint=_checkpoints.Checkpoint,
    CheckpointManager=_checkpoints.CheckpointManager,
    latest_checkpoint=_checkpoints.latest_checkpoint,
)
optimizers, losses, metrics = keras.optimizers, keras.losses, keras.metrics
initializers, name_scope = keras.initializers, keras.name_scope
get_logger = functools.partial(logging.getLogger, "tensorflow")

_REMEDIES = {
    "distribute": "The daemon places work on its cards by itself.",
    "cond": "Use tf.where.",
    "while_loop": "Use recurd.ops.while_loop.",
    "saved_model": 'Use model.save("NAME.keras"), which Keras opens.',
}

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...

else:

    def __getattr__(name):
        missing_name("tf", _REMEDIES.get(name, f"Look for it in recurd.ops. {ELSEWHERE}"))(name)
