"""Which rows a step has, and which rank takes each."""

import json
import math
import random
from collections import Counter, defaultdict

import pytest
import torch
from jobs import SETTINGS, assert_same
from pytest import approx
from support import random_rows
from transformers.trainer_pt_utils import get_length_grouped_indices

SAMPLERS = {
    "random": {},
    "sequential": {"train_sampling_strategy": "sequential"},
    "group_by_length": {"train_sampling_strategy": "group_by_length"},
    "weighted": {"train_sampling_strategy": "weighted", "weight_column": "w"},
}


def weighted_rows(count, seed=0):
    return [row | {"w": (1 + i) % 3} for i, row in enumerate(random_rows(count, seed))]


def draws_of(yoke, model, rows, **options):
    """The plan, and its draws as (step, rank, row)."""
    path = yoke.folder / "order.jsonl"
    plan = yoke.plan(model, rows, use_cpu=True, dump_order=path, **options)
    return plan, [tuple(json.loads(line).values()) for line in path.read_text().splitlines()]


def ranks_by_row(draws):
    ranks = defaultdict(set)
    for _, rank, row in draws:
        ranks[row].add(rank)
    return ranks


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("seed", range(4))
def test_a_steps_rows_do_not_depend_on_the_ranks(yoke, tiny, sampler, seed):
    rng = random.Random(seed)
    rows = weighted_rows(rng.randint(1, 90), seed)
    options = SAMPLERS[sampler] | {"global_batch_size": rng.randint(1, 12), "num_train_epochs": 2}
    _, alone = draws_of(yoke, tiny, rows, seed=seed, **options)
    assert len(alone) == 2 * len(rows)
    assert sampler == "weighted" or set(Counter(row for *_, row in alone).values()) == {2}
    for exclusive in (False, True):
        count = rng.randint(2, 5)
        plan, draws = draws_of(
            yoke, tiny, rows, seed=seed, num_processes=count, exclusive_shards=exclusive, **options
        )
        assert [(step, 0, row) for step, _, row in draws] == alone
        seen = Counter(min(len(ranks_by_row(draws)[row]), 2) for row in range(len(rows)))
        counts = {"by_none": seen[0], "by_one_rank": seen[1], "by_several": seen[2]}
        assert plan["rows_seen"] == counts | {"in_steps": plan["steps"]}
        assert plan["sampler"] == sampler and not (exclusive and seen[2])


def test_ranks_are_balanced_by_tokens(yoke, tiny):
    rows = random_rows(320)
    _, draws = draws_of(yoke, tiny, rows, num_processes=3, global_batch_size=32, num_train_epochs=1)
    tokens = defaultdict(Counter)
    for step, rank, row in draws:
        tokens[step][rank] += len(rows[row]["input_ids"])
    assert all(max(step.values()) < 1.04 * step.total() / 3 for step in tokens.values())


@pytest.mark.parametrize("exclusive", [False, True])
def test_weighted_frequencies(yoke, tiny, exclusive):
    rows = [{"input_ids": [1, 2, 3], "w": 0.1 if i % 2 else 1.0} for i in range(12800)]
    options = {"global_batch_size": 64, "num_train_epochs": 20, "exclusive_shards": exclusive}
    plan, draws = draws_of(yoke, tiny, rows, num_processes=2, **SAMPLERS["weighted"], **options)
    assert len(draws) == 20 * 12800
    deviation = math.sqrt(1 / 11 * 10 / 11 / len(draws))
    assert sum(row % 2 for *_, row in draws) / len(draws) == approx(1 / 11, abs=4 * deviation)
    assert sum(rank for _, rank, _ in draws) / len(draws) == approx(0.5, abs=0.01)
    assert any(len(ranks) > 1 for ranks in ranks_by_row(draws).values()) != exclusive
    assert (plan["rows_seen"]["by_several"] == 0) == exclusive


@pytest.mark.parametrize("count", [9, 70, 1000])
def test_lengths_are_grouped_as_in_trainer(yoke, tiny, count):
    lengths = [len(row["input_ids"]) for row in random_rows(count)]
    options = {"global_batch_size": 4, "num_train_epochs": 1, "seed": 5, "group_by_length": True}
    _, draws = draws_of(yoke, tiny, random_rows(count), **options)
    wanted = get_length_grouped_indices(lengths, 4, generator=torch.Generator().manual_seed(5))
    assert [lengths[row] for *_, row in draws] == [lengths[row] for row in wanted]


@pytest.mark.parametrize("sampler", ["group_by_length", "weighted"])
def test_training_follows_the_plans_order(yoke, tiny, sampler):
    rows, options = weighted_rows(40), SETTINGS | SAMPLERS[sampler]
    _, draws = draws_of(yoke, tiny, rows, global_batch_size=7, max_steps=5, **SAMPLERS[sampler])
    in_order = yoke.train(
        tiny, [rows[row] for *_, row in draws], **SETTINGS | SAMPLERS["sequential"]
    )
    run = yoke.train(tiny, rows, num_processes=3, exclusive_shards=True, save_steps=2, **options)
    assert_same(run, in_order)
    checkpoint = run.folder / "checkpoint-2"
    run = yoke.train(
        tiny,
        rows,
        resume_from_checkpoint=checkpoint,
        num_processes=2,
        exclusive_shards=True,
        **options,
    )
    assert "rows have new owners" in run.stderr
    assert_same(run, in_order)


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"line_by_line": True},
        {"task": "classification"},
        {"task": "classification", "do_regression": True},
    ],
)
@pytest.mark.parametrize("padding", [0, 40000], ids=["small", "cached"])
def test_texts_carry_their_weights(yoke, tiny, kind, padding):
    """A text that is too long for a row goes on in others, with its weight."""
    rows = [{"text": "a" * 100, "label": i % 2, "w": i % 2, "x": "x" * padding} for i in range(30)]
    path, per_text = yoke.file_for(rows), 1 if kind else 2
    for _ in range(2):
        _, draws = draws_of(yoke, tiny, path, weight_column="w", num_train_epochs=30, **kind)
        assert {row for *_, row in draws} == {
            row for row in range(30 * per_text) if row // per_text % 2
        }


@pytest.mark.parametrize(
    ("weights", "options", "words"),
    [
        ([1, -1], {}, "line 2: the weight is -1"),
        ([1, 1e60], {}, "line 2: the weight is 1e+60"),
        ([1, "2"], {}, 'line 2: there is no number under "w"'),
        ([1, 1], {"weight_column": "v"}, 'line 1: there is no number under "v", and the keys are'),
        ([0, 0], {}, "every row's weight is 0"),
        ([1, 1], {"block_size": 8}, "a block joins texts of several weights"),
        ([1, 1], {"train_sampling_strategy": "random"}, "needs --train_sampling_strategy weighted"),
        ([1, 1], {"group_by_length": True}, "give only one of"),
        (
            [1, 1],
            {"weight_column": None, "train_sampling_strategy": "weighted"},
            "give --weight_column",
        ),
    ],
)
def test_bad_weights_are_named(yoke, tiny, weights, options, words):
    path = yoke.file_for([{"text": "some text", "w": weight} for weight in weights])
    options = {"model_name_or_path": tiny, "train_file": path, "weight_column": "w"} | options
    assert words in yoke.error("plan", **options)
