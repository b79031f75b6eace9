"""`tf.config`: the daemon's devices and its memory policy, which only its flags can change."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from recurd._reporting import warn
from recurd._transport.discovery import current_connection
from recurd.errors import DeviceWarning, InvalidArgumentError
from recurd.v1.status_pb2 import Device


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def _devices() -> dict[PhysicalDevice, Device | None]:
    connection = current_connection()
    # Until a worker has started, the daemon does not know what it has.
    connection.doctor()
    devices = connection.status().devices
    cards = [each for each in devices if each.name != "cpu"]
    cpu = next((each for each in devices if each.name == "cpu"), None)
    found: dict[PhysicalDevice, Device | None] = {
        PhysicalDevice("/physical_device:CPU:0", "CPU"): cpu
    }
    for index, card in enumerate(cards):
        found[PhysicalDevice(f"/physical_device:GPU:{index}", "GPU")] = card
    return found


def _device(device: PhysicalDevice) -> Device:
    devices = _devices()
    found = devices.get(device) if isinstance(device, PhysicalDevice) else None
    if found is None:
        names = ", ".join(each.name for each, used in devices.items() if used is not None)
        raise InvalidArgumentError(
            f"The daemon does not compute on {device!r}, but on {names}",
            "Give one of list_physical_devices().",
        )
    return found


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [each for each in _devices() if device_type in (None, each.device_type)]


def get_device_details(device: PhysicalDevice) -> dict[str, str]:
    return {"device_name": _device(device).description}


def get_memory_growth(device: PhysicalDevice) -> bool:
    return not _device(device).reserves_memory


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    if get_memory_growth(device) != bool(enable):
        wanted = "grow" if enable else "reserve"
        warn(
            f"The daemon's memory policy stays as it is. Start it with --memory-growth {wanted}.",
            DeviceWarning,
        )


def is_gpu_available() -> bool:
    return bool(list_physical_devices("GPU"))


def gpu_device_name() -> str:
    return "/device:GPU:0" if is_gpu_available() else ""


def device(device_name: str | None) -> contextlib.AbstractContextManager[None]:
    """A wish, as under TensorFlow's soft placement. It is told if the daemon has no such device."""
    if "gpu" in str(device_name).lower() and not is_gpu_available():
        warn(
            f"The daemon has no GPU, so what is under {device_name} runs on its CPU.", DeviceWarning
        )
    return contextlib.nullcontext()
