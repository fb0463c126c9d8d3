"""DeBERTa's attention op: what the kernels' conformance tests cannot see."""

import re

import pytest
import zoo
from pytest import approx

CLASSIFY = "classification"
STEPS = {"global_batch_size": 4, "max_steps": 2, "learning_rate": 0.1, "optim": "sgd"}


@pytest.fixture(scope="module")
def deberta(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("deberta"), "deberta-v2", CLASSIFY)


def rows_of(*lengths):
    return [
        {"input_ids": [5 + (7 * i + length) % 50 for i in range(length)], "label": length % 2}
        for length in lengths
    ]


def test_the_relative_embeddings_dropout_is_the_same_in_any_micro_batch(yoke, deberta):
    """Alone, each of these rows projects another run of the table."""
    rows, options = rows_of(1, 3, 9, 40), STEPS | {"dropout": 0.3, "use_cpu": True}
    whole = yoke.train(deberta, rows, per_device_train_batch_size=4, **options)
    singly = yoke.train(deberta, rows, per_device_train_batch_size=1, **options)
    for key in ("loss", "grad_norm"):
        assert singly.logged(key) == approx(whole.logged(key), rel=1e-5)


@pytest.mark.parametrize("kernel", ["disentangled", "disentangled_backward"])
def test_a_gpu_with_a_wrong_kernel_steps_down(yoke, emulated, sanitized_dir, deberta, kernel):
    module = sanitized_dir / "libyoke_cuda_faulty.so"
    emulated.env |= {"YOKE_CUDA_MODULE": module, "YOKE_PLANTED_FAULT": kernel}
    rows, options = rows_of(2, 5, 9, 20), STEPS | {"dropout": 0.1}
    run = emulated.train(deberta, rows, **options)
    (warning,) = re.findall("warning: in the self-test.*", run.stderr)
    assert f"kernel {kernel} (" in warning
    reference = yoke.train(deberta, rows, use_cpu=True, **options)
    for key in ("loss", "grad_norm"):
        assert run.logged(key) == approx(reference.logged(key), rel=5e-5)
