"""A GPU path that disagrees with the CPU is switched off, loudly."""

import warnings

import pytest

import recurd
from small_models import assert_trains, small_data, small_model, train

pytestmark = [pytest.mark.fake_cuda, pytest.mark.dev_only]


def test_a_sound_device_gives_no_warning(make_daemon):
    connection = make_daemon(device="fake_cuda").start().connect()
    assert_trains()
    [device] = connection.status().devices
    assert (device.name, list(device.warnings)) == ("cuda:0", [])


@pytest.mark.parametrize("asked", ["cuda", "auto"])
def test_a_wrong_lstm_is_switched_off_and_our_kernels_take_over(make_daemon, asked):
    wrong = {"RECURD_FAKE_CUDA_WRONG": "lstm"}
    daemon = make_daemon("--device", asked, device="fake_cuda", environment=wrong).start()
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        daemon.connect()
        first, *_, last = train(small_model(), epochs=5)
    assert last < first
    [warning] = [each for each in shown if each.category is recurd.DeviceWarning]
    assert "lstm" in str(warning.message).lower()
    assert str(warning.message) in daemon.log


def test_cuda_refuses_to_start_with_a_wrong_product(make_daemon):
    daemon = make_daemon(device="fake_cuda", environment={"RECURD_FAKE_CUDA_WRONG": "sgemm"})
    assert "CPU" in daemon.refusal()


def test_auto_warns_and_uses_the_cpu_with_a_wrong_product(make_daemon, capsys):
    wrong = {"RECURD_FAKE_CUDA_WRONG": "sgemm"}
    daemon = make_daemon("--device", "auto", device="fake_cuda", environment=wrong).start()
    with pytest.warns(recurd.DeviceWarning, match="CPU"):
        daemon.connect()
        small_model().fit(*small_data())
    assert "/step on cpu" in capsys.readouterr().out
