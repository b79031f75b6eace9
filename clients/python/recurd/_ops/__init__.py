"""Operations on tensors, in terms of the daemon's. The front ends are written with them."""

# ruff: noqa: F403

from inspect import isfunction

from recurd._ops._core import *
from recurd._ops._creation import *
from recurd._ops._elementwise import *
from recurd._ops._indexing import *
from recurd._ops._nn import *
from recurd._ops._products import *
from recurd._ops._reductions import *
from recurd._ops._shaping import *
from recurd._reporting import checked
from recurd._tracer.operators import operations

operations.update({name: checked(each) for name, each in globals().items() if isfunction(each)})
