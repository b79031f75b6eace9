"""A fit says so if one core of the CPU would be faster than the card."""

import re

import pytest

import recurd
from harness import wait_until
from small_models import small_data


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_a_model_that_is_too_small_for_a_gpu_is_named_and_unharmed(make_daemon, capsys):
    """The fake driver interprets each launch, so it is many times slower than the CPU."""
    make_daemon(device="fake_cuda").start().connect()
    x, y = small_data(2000, (3,))
    model = recurd.Sequential([recurd.Input((3,)), recurd.layers.Dense(1)])
    model.compile("sgd", "mse")
    said = []

    def fit_some_more():
        model.fit(x, y, batch_size=1, verbose=0)
        pattern = r"too small for a GPU: a step takes (\d+) microseconds on cuda:0, and (\d+) on"
        said.extend(re.findall(pattern, capsys.readouterr().err))
        return said

    wait_until(fit_some_more, "the fit says that the model is too small")
    [(on_card, on_cpu)] = said
    assert int(on_card) > int(on_cpu)
    assert model.evaluate(x, y, verbose=0) < 1e-6
