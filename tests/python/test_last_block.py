"""Where few tokens have labels, the last block drops the others. That changes no result.

test_families.py compares such rows with `transformers`, and tests/c/train/test_last_block.c counts
the work.
"""

import random

import pytest
import zoo
from jobs import SETTINGS, assert_same
from support import VOCAB_SIZE

VARIANTS = {
    "plain": {},
    "lora": {
        "use_peft": True,
        "lora_target_modules": "all-linear",
        "lora_dropout": 0.2,
        "gradient_checkpointing": True,
    },
}


def mixed_rows(seed):
    """In each step of 7, a short row has few labels and the long ones have all but one."""
    rng, rows = random.Random(seed), []
    for i in range(21):
        is_sparse = i % 7 == 3
        length = rng.randint(6, 12) if is_sparse else rng.randint(30, 60)
        ids = [rng.randrange(2, VOCAB_SIZE - 1) for _ in range(length)]
        gaps = rng.sample(range(1, length - 1), length // 2 if is_sparse else 1)
        rows.append(
            {"input_ids": ids, "labels": [-100 if k in gaps else v for k, v in enumerate(ids)]}
        )
    return rows


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("family", ["gpt2", "qwen3", "mistral", "bert", "t5"])
def test_a_row_gets_the_same_dropout_and_gradient_either_way(yoke, tmp_path, family, variant):
    """The short row narrows the block when it is alone in a micro-batch, but not among the rest."""
    model, rows = zoo.make(tmp_path / "model", family), mixed_rows(f"{family} {variant}")
    options = SETTINGS | VARIANTS[variant] | {"validation_file": yoke.file_for(rows[:7])}
    options |= {"max_steps": 3, "train_sampling_strategy": "sequential"}
    options |= {"optim": "sgd", "learning_rate": 0.1}  # Adam blows up a tiny gradient's rounding
    together = yoke.train(model, rows, **options | {"micro_batch_tokens": 4096})
    options["micro_batch_tokens"] = 1
    assert_same(yoke.train(model, rows, **options), together)
    assert_same(yoke.train(model, rows, num_processes=4, device_map="auto", **options), together)
