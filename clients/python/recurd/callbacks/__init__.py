"""Keras's callbacks."""

from recurd.callbacks._base import Callback, CallbackList, LambdaCallback
from recurd.callbacks._files import CSVLogger, ModelCheckpoint
from recurd.callbacks._history import History
from recurd.callbacks._steering import (
    EarlyStopping,
    LearningRateScheduler,
    ReduceLROnPlateau,
    ResetStates,
    TerminateOnNaN,
)
from recurd.callbacks._tensorboard import TensorBoard

__all__ = [
    "CSVLogger",
    "Callback",
    "CallbackList",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "ResetStates",
    "TensorBoard",
    "TerminateOnNaN",
]
