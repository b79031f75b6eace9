"""Python's operators, for tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from recurd._tracer.context import context, untraceable
from recurd._types import Shape
from recurd.errors import NoLengthError

if TYPE_CHECKING:
    from recurd._tracer.tensor import Tensor

# Types whose own operators take over when the other operand is a tensor: Keras's symbolic tensors.
overriding_types: list[type] = []

# The functions of `_ops`, by name. They are written on tensors, so that package fills this in.
operations: dict[str, Callable[..., Tensor]] = {}


def operator(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    """A method that calls the operation of that name."""

    def method(*operands: Any) -> Tensor:
        if overriding_types and isinstance(operands[-1], tuple(overriding_types)):
            if context.trace and not context.trace.eager:
                raise untraceable(
                    "a functional model's tensor is used inside another layer",
                    "Pass it to that layer as an input.",
                )
            return NotImplemented  # type: ignore[no-any-return]
        return operations[name](*(operands[::-1] if reflected else operands))

    return method


class TensorShape(tuple[int | None, ...]):
    """A tuple that answers to TensorFlow's names too."""

    @property
    def rank(self) -> int:
        return len(self)

    ndims = rank

    def as_list(self) -> list[int | None]:
        return list(self)

    def __getitem__(self, key: Any) -> Any:
        part = tuple(self)[key]
        return TensorShape(part) if isinstance(key, slice) else part


class Operators:
    shape: Shape
    # Makes `array * tensor` come here, and not to NumPy.
    __array_priority__ = 100

    __add__, __radd__ = operator("add"), operator("add", reflected=True)
    __sub__, __rsub__ = operator("subtract"), operator("subtract", reflected=True)
    __mul__, __rmul__ = operator("multiply"), operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = operator("divide"), operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = operator("floor_divide"), operator("floor_divide", reflected=True)
    __mod__, __rmod__ = operator("mod"), operator("mod", reflected=True)
    __pow__, __rpow__ = operator("power"), operator("power", reflected=True)
    __matmul__, __rmatmul__ = operator("matmul"), operator("matmul", reflected=True)
    __and__, __rand__ = operator("logical_and"), operator("logical_and", reflected=True)
    __or__, __ror__ = operator("logical_or"), operator("logical_or", reflected=True)
    __xor__, __rxor__ = operator("logical_xor"), operator("logical_xor", reflected=True)
    __lt__ = operator("less")
    __le__ = operator("less_equal")
    __gt__ = operator("greater")
    __ge__ = operator("greater_equal")
    __neg__ = operator("negative")
    __pos__ = operator("copy")
    __abs__ = operator("absolute")
    __invert__ = operator("logical_not")
    __getitem__ = operator("get_item")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise NoLengthError("A scalar has no length", "Use it as a number.")
        if self.shape[0] is None:
            raise untraceable(
                f"the first axis of a tensor of shape {self.shape} has no length yet",
                "Use ops.shape(x)[0], or operations on the whole tensor in place of a loop.",
            )
        return self.shape[0]

    def __setitem__(self, key: object, value: object) -> None:
        raise untraceable(
            "part of a tensor cannot be assigned to",
            "Make a new tensor with ops.where or ops.concatenate.",
        )
