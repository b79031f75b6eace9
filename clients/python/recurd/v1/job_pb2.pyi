from recurd.v1 import dataset_pb2 as _dataset_pb2
from recurd.v1 import graph_pb2 as _graph_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
JOB_ACTION_CANCEL: JobAction
JOB_ACTION_DELETE: JobAction
JOB_ACTION_HOLD: JobAction
JOB_ACTION_PAUSE: JobAction
JOB_ACTION_RESUME: JobAction
JOB_ACTION_UNSPECIFIED: JobAction
JOB_STATE_CANCELLED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_FINISHED: JobState
JOB_STATE_PAUSED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_UNSPECIFIED: JobState
SCORE_DIRECTION_HIGHER: ScoreDirection
SCORE_DIRECTION_LOWER: ScoreDirection
SCORE_DIRECTION_UNSPECIFIED: ScoreDirection

class BestKeeping(_message.Message):
    __slots__ = ["monitor", "others", "threshold"]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    monitor: Monitor
    others: _containers.RepeatedScalarFieldContainer[str]
    threshold: Threshold
    def __init__(self, monitor: _Optional[_Union[Monitor, _Mapping]] = ..., threshold: _Optional[_Union[Threshold, _Mapping]] = ..., others: _Optional[_Iterable[str]] = ...) -> None: ...

class ControlJobRequest(_message.Message):
    __slots__ = ["action", "job", "reason"]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    action: JobAction
    job: JobName
    reason: str
    def __init__(self, job: _Optional[_Union[JobName, _Mapping]] = ..., action: _Optional[_Union[JobAction, str]] = ..., reason: _Optional[str] = ...) -> None: ...

class ControlJobResponse(_message.Message):
    __slots__ = ["job"]
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: Job
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ...) -> None: ...

class EarlyStopping(_message.Message):
    __slots__ = ["baseline", "monitor", "patience", "restore_best_weights", "start_from_epoch"]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    RESTORE_BEST_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    START_FROM_EPOCH_FIELD_NUMBER: _ClassVar[int]
    baseline: Threshold
    monitor: Monitor
    patience: int
    restore_best_weights: bool
    start_from_epoch: int
    def __init__(self, monitor: _Optional[_Union[Monitor, _Mapping]] = ..., patience: _Optional[int] = ..., baseline: _Optional[_Union[Threshold, _Mapping]] = ..., start_from_epoch: _Optional[int] = ..., restore_best_weights: bool = ...) -> None: ...

class Epoch(_message.Message):
    __slots__ = ["device_seconds", "epoch", "learning_rate", "scores", "step"]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    device_seconds: float
    epoch: int
    learning_rate: float
    scores: _containers.RepeatedScalarFieldContainer[float]
    step: int
    def __init__(self, epoch: _Optional[int] = ..., step: _Optional[int] = ..., scores: _Optional[_Iterable[float]] = ..., learning_rate: _Optional[float] = ..., device_seconds: _Optional[float] = ...) -> None: ...

class FetchJobModelRequest(_message.Message):
    __slots__ = ["job"]
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: JobName
    def __init__(self, job: _Optional[_Union[JobName, _Mapping]] = ...) -> None: ...

class FetchJobModelResponse(_message.Message):
    __slots__ = ["description", "job", "shortfall", "workspace_id"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SHORTFALL_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    description: bytes
    job: Job
    shortfall: str
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., description: _Optional[bytes] = ..., job: _Optional[_Union[Job, _Mapping]] = ..., shortfall: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ["best_epoch", "changed_at", "device", "device_seconds", "durable_step", "epoch", "epoch_step", "epoch_steps", "epochs", "expires_at", "failure_code", "is_held", "labels", "loss", "name", "owner", "queue_place", "reason", "scores", "state", "step", "submitted_at", "warning"]
    BEST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    CHANGED_AT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DURABLE_STEP_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCH_STEPS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_STEP_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_CODE_FIELD_NUMBER: _ClassVar[int]
    IS_HELD_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PLACE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    best_epoch: int
    changed_at: float
    device: str
    device_seconds: float
    durable_step: int
    epoch: int
    epoch_step: int
    epoch_steps: int
    epochs: int
    expires_at: float
    failure_code: int
    is_held: bool
    labels: JobLabels
    loss: float
    name: str
    owner: str
    queue_place: int
    reason: str
    scores: JobScores
    state: JobState
    step: int
    submitted_at: float
    warning: str
    def __init__(self, name: _Optional[str] = ..., owner: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., reason: _Optional[str] = ..., warning: _Optional[str] = ..., queue_place: _Optional[int] = ..., device: _Optional[str] = ..., epoch: _Optional[int] = ..., epochs: _Optional[int] = ..., epoch_step: _Optional[int] = ..., epoch_steps: _Optional[int] = ..., step: _Optional[int] = ..., durable_step: _Optional[int] = ..., loss: _Optional[float] = ..., device_seconds: _Optional[float] = ..., submitted_at: _Optional[float] = ..., changed_at: _Optional[float] = ..., failure_code: _Optional[int] = ..., best_epoch: _Optional[int] = ..., expires_at: _Optional[float] = ..., is_held: bool = ..., labels: _Optional[_Union[JobLabels, _Mapping]] = ..., scores: _Optional[_Union[JobScores, _Mapping]] = ...) -> None: ...

class JobLabels(_message.Message):
    __slots__ = ["params", "tags"]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    params: _containers.RepeatedCompositeFieldContainer[JobParam]
    tags: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, params: _Optional[_Iterable[_Union[JobParam, _Mapping]]] = ..., tags: _Optional[_Iterable[str]] = ...) -> None: ...

class JobName(_message.Message):
    __slots__ = ["name", "owner"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    name: str
    owner: str
    def __init__(self, name: _Optional[str] = ..., owner: _Optional[str] = ...) -> None: ...

class JobParam(_message.Message):
    __slots__ = ["name", "number", "text", "truth", "whole"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TRUTH_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    number: float
    text: str
    truth: bool
    whole: int
    def __init__(self, name: _Optional[str] = ..., number: _Optional[float] = ..., whole: _Optional[int] = ..., truth: bool = ..., text: _Optional[str] = ...) -> None: ...

class JobPlan(_message.Message):
    __slots__ = ["best_keeping", "early_stopping", "epochs", "initial_epoch", "learning_rate_variable", "rate_reduction", "training", "validation", "validation_epochs", "validation_every", "weights"]
    BEST_KEEPING_FIELD_NUMBER: _ClassVar[int]
    EARLY_STOPPING_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    INITIAL_EPOCH_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    RATE_REDUCTION_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_EPOCHS_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_EVERY_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    best_keeping: BestKeeping
    early_stopping: EarlyStopping
    epochs: int
    initial_epoch: int
    learning_rate_variable: str
    rate_reduction: RateReduction
    training: Pass
    validation: Pass
    validation_epochs: _containers.RepeatedScalarFieldContainer[int]
    validation_every: int
    weights: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, training: _Optional[_Union[Pass, _Mapping]] = ..., validation: _Optional[_Union[Pass, _Mapping]] = ..., initial_epoch: _Optional[int] = ..., epochs: _Optional[int] = ..., validation_every: _Optional[int] = ..., validation_epochs: _Optional[_Iterable[int]] = ..., learning_rate_variable: _Optional[str] = ..., weights: _Optional[_Iterable[str]] = ..., early_stopping: _Optional[_Union[EarlyStopping, _Mapping]] = ..., rate_reduction: _Optional[_Union[RateReduction, _Mapping]] = ..., best_keeping: _Optional[_Union[BestKeeping, _Mapping]] = ...) -> None: ...

class JobScore(_message.Message):
    __slots__ = ["better", "last", "least", "least_epoch", "most", "most_epoch", "name"]
    BETTER_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    LEAST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    LEAST_FIELD_NUMBER: _ClassVar[int]
    MOST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    better: ScoreDirection
    last: float
    least: float
    least_epoch: int
    most: float
    most_epoch: int
    name: str
    def __init__(self, name: _Optional[str] = ..., last: _Optional[float] = ..., least: _Optional[float] = ..., least_epoch: _Optional[int] = ..., most: _Optional[float] = ..., most_epoch: _Optional[int] = ..., better: _Optional[_Union[ScoreDirection, str]] = ...) -> None: ...

class JobScores(_message.Message):
    __slots__ = ["scores"]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    scores: _containers.RepeatedCompositeFieldContainer[JobScore]
    def __init__(self, scores: _Optional[_Iterable[_Union[JobScore, _Mapping]]] = ...) -> None: ...

class JobTrait(_message.Message):
    __slots__ = ["digest", "name"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    digest: str
    name: str
    def __init__(self, name: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ["all_users", "page", "unfinished_only", "with_details"]
    ALL_USERS_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    UNFINISHED_ONLY_FIELD_NUMBER: _ClassVar[int]
    WITH_DETAILS_FIELD_NUMBER: _ClassVar[int]
    all_users: bool
    page: int
    unfinished_only: bool
    with_details: bool
    def __init__(self, all_users: bool = ..., page: _Optional[int] = ..., unfinished_only: bool = ..., with_details: bool = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ["jobs", "next_page"]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page: int
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class Monitor(_message.Message):
    __slots__ = ["min_delta", "rises", "score"]
    MIN_DELTA_FIELD_NUMBER: _ClassVar[int]
    RISES_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    min_delta: float
    rises: bool
    score: str
    def __init__(self, score: _Optional[str] = ..., rises: bool = ..., min_delta: _Optional[float] = ...) -> None: ...

class Pass(_message.Message):
    __slots__ = ["graph_id", "inputs", "reset_variables", "samples", "score_names", "scores_graph_id", "steps"]
    GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    RESET_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SCORES_GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    SCORE_NAMES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    graph_id: int
    inputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.TensorType]
    reset_variables: _containers.RepeatedScalarFieldContainer[str]
    samples: _dataset_pb2.Samples
    score_names: _containers.RepeatedScalarFieldContainer[str]
    scores_graph_id: int
    steps: int
    def __init__(self, graph_id: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_graph_pb2.TensorType, _Mapping]]] = ..., samples: _Optional[_Union[_dataset_pb2.Samples, _Mapping]] = ..., steps: _Optional[int] = ..., reset_variables: _Optional[_Iterable[str]] = ..., scores_graph_id: _Optional[int] = ..., score_names: _Optional[_Iterable[str]] = ...) -> None: ...

class RateReduction(_message.Message):
    __slots__ = ["cooldown", "factor", "min_rate", "monitor", "patience"]
    COOLDOWN_FIELD_NUMBER: _ClassVar[int]
    FACTOR_FIELD_NUMBER: _ClassVar[int]
    MIN_RATE_FIELD_NUMBER: _ClassVar[int]
    MONITOR_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    cooldown: int
    factor: float
    min_rate: float
    monitor: Monitor
    patience: int
    def __init__(self, monitor: _Optional[_Union[Monitor, _Mapping]] = ..., factor: _Optional[float] = ..., patience: _Optional[int] = ..., cooldown: _Optional[int] = ..., min_rate: _Optional[float] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ["description", "fingerprint", "labels", "name", "plan", "traits", "workspace_id"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    TRAITS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    description: bytes
    fingerprint: str
    labels: JobLabels
    name: str
    plan: JobPlan
    traits: _containers.RepeatedCompositeFieldContainer[JobTrait]
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., name: _Optional[str] = ..., plan: _Optional[_Union[JobPlan, _Mapping]] = ..., fingerprint: _Optional[str] = ..., description: _Optional[bytes] = ..., traits: _Optional[_Iterable[_Union[JobTrait, _Mapping]]] = ..., labels: _Optional[_Union[JobLabels, _Mapping]] = ...) -> None: ...

class SubmitJobResponse(_message.Message):
    __slots__ = ["attached", "job"]
    ATTACHED_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    attached: bool
    job: Job
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., attached: bool = ...) -> None: ...

class Threshold(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: float
    def __init__(self, value: _Optional[float] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ["first_epoch", "follow", "job"]
    FIRST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    first_epoch: int
    follow: bool
    job: JobName
    def __init__(self, job: _Optional[_Union[JobName, _Mapping]] = ..., first_epoch: _Optional[int] = ..., follow: bool = ...) -> None: ...

class WatchJobResponse(_message.Message):
    __slots__ = ["epochs", "job", "score_names"]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SCORE_NAMES_FIELD_NUMBER: _ClassVar[int]
    epochs: _containers.RepeatedCompositeFieldContainer[Epoch]
    job: Job
    score_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., score_names: _Optional[_Iterable[str]] = ..., epochs: _Optional[_Iterable[_Union[Epoch, _Mapping]]] = ...) -> None: ...

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ScoreDirection(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class JobAction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
