"""Reads TensorBoard's event files."""

from pathlib import Path


def scalars_in(directory):
    """As TensorBoard reads them, checksums included."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    (path,) = Path(directory).glob("events.out.tfevents.*")
    reader, events = pywrap_tensorflow.PyRecordReader_New(str(path)), []
    while True:
        try:
            reader.GetNext()
        except errors.OutOfRangeError:
            break
        events.append(Event.FromString(reader.record()))
    assert events[0].file_version == "brain.Event:2"
    return [(e.step, each.tag, each.simple_value) for e in events for each in e.summary.value]
