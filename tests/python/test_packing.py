"""The command's packs, beside TRL's."""

import datasets
import pytest
import trl
import zoo
from pytest import approx
from support import EOS, byte_tokenizer, random_rows, write_jsonl

STRATEGIES = ("bfd", "bfd_split", "wrapped")


def packs_of_trl(rows, length, strategy):
    """With no label where a further text starts, as its collator has it."""
    packs = trl.pack_dataset(datasets.Dataset.from_list(rows), length, strategy).to_list()
    for pack in packs:
        start = 0
        for text_length in pack.get("seq_lengths", [0])[:-1]:
            start += text_length
            pack["labels"][start] = -100
    return packs


def without_text(rows):
    return [{key: value for key, value in row.items() if key != "text"} for row in rows]


def texts_of(pack):
    start = 0
    for length in pack.get("seq_lengths", [len(pack["input_ids"])]):
        yield {key: pack[key][start : start + length] for key in ("input_ids", "labels")}
        start += length


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_packs_are_trls_across_its_runs_of_a_thousand_rows(yoke, tiny, strategy):
    rows = random_rows(2100, longest=24 if strategy == "bfd" else 100, masked=True)
    rows = [row | {"input_ids": [id % 90 for id in row["input_ids"]]} for row in rows]  # in ASCII
    options = {"packing": True, "packing_strategy": strategy, "max_seq_length": 24}
    wanted = packs_of_trl(rows, 24, strategy)
    assert without_text(yoke.preview(tiny, rows, **options)) == wanted
    assert f"packs      {len(wanted):,} of up to 24 tokens" in yoke.banner


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("keys", [("text",), ("prompt", "completion")])
def test_texts_end_with_eos_and_may_exceed_the_models_limit(yoke, tiny, strategy, keys):
    records = [dict.fromkeys(keys, "ab" * count) for count in (3, 50, 1, 7, 2, 4)]
    rows = []
    for record in records:
        ids = [*byte_tokenizer()("".join(record.values())).input_ids, EOS]
        prompt = len(record.get("prompt", ""))
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    options = {"packing": True, "packing_strategy": strategy, "max_seq_length": 32}
    assert without_text(yoke.preview(tiny, records, **options)) == packs_of_trl(rows, 32, strategy)


def test_a_step_learns_its_packs_texts_apart_on_any_ranks_and_when_resumed(yoke, tiny, tmp_path):
    rows = random_rows(40, longest=30, masked=True)
    options = {"packing": True, "max_seq_length": 48, "global_batch_size": 4, "max_steps": 4}
    options |= {"train_sampling_strategy": "sequential", "save_steps": 2}
    options["train_file"] = write_jsonl(tmp_path / "rows.jsonl", rows)
    texts = [text for pack in packs_of_trl(rows, 48, "bfd")[:4] for text in texts_of(pack)]
    plain = yoke.train(tiny, None, **options, dropout=0)
    assert plain.logged("loss")[0] == approx(zoo.score(zoo.load(tiny, "clm"), texts), rel=2e-6)

    whole = yoke.train(tiny, None, **options)
    shared = yoke.train(tiny, None, **options, num_processes=2, use_cpu=True, micro_batch_tokens=1)
    assert shared.logged("loss") == approx(whole.logged("loss"), rel=1e-5)
    resumed = yoke.train(
        tiny, None, **options, resume_from_checkpoint=whole.folder / "checkpoint-2"
    )
    assert resumed.weight_bytes() == whole.weight_bytes()


def test_a_gpu_gives_packs_the_cpus_figures(yoke, emulated, tiny):
    options = {"packing": True, "max_seq_length": 48, "max_steps": 2, "global_batch_size": 2}
    options |= {"token_metrics": True, "loss_type": "dft", "learning_rate": 1e-2}
    rows = random_rows(12, longest=20)
    wanted = yoke.train(tiny, rows, **options, use_cpu=True)
    found = emulated.train(tiny, rows, **options)
    for key in ("loss", "grad_norm", "entropy", "mean_token_accuracy"):
        assert found.logged(key) == approx(wanted.logged(key), rel=1e-4) and found.logged(key)


def test_texts_of_one_pack_get_their_own_dropout(yoke, tiny):
    options = {"packing": True, "max_seq_length": 80, "max_steps": 1, "dropout": 0.5}
    row = {"input_ids": list(range(20))}
    once, twice = (yoke.train(tiny, [row] * count, **options) for count in (1, 2))
    assert once.logged("loss") != approx(twice.logged("loss"), rel=1e-4)


def test_a_pack_of_very_many_texts(yoke, tmp_path):
    model = zoo.make(tmp_path / "model", "llama", max_position_embeddings=1024)
    rows = random_rows(500, longest=2)
    run = yoke.train(model, rows, packing=True, max_steps=1, do_eval=True)
    assert run.logged("train_samples") == [1]
    wanted = yoke.evaluate(model, rows)["eval_loss"]
    assert yoke.evaluate(model, rows, packing=True)["eval_loss"] == approx(wanted, rel=2e-6)


def test_validation_rows_that_are_not_packed_are_cut(yoke, tiny):
    options = {"packing": True, "packing_strategy": "wrapped", "max_seq_length": 16}
    records = [{"text": "abcdefg" * 20}] * 3
    assert yoke.evaluate(tiny, records, **options)["eval_samples"] == 27
    found = yoke.evaluate(tiny, records, **options, eval_packing=False)
    assert found["eval_samples"] == 3


def test_packs_come_from_cached_rows(yoke, tiny):
    file = yoke.file_for([{"text": "a" * (i % 90), "id": "x" * 1000} for i in range(1, 1100)])
    options = {"max_seq_length": 80, "max_train_samples": 200, "text_column": "text"}
    blocks = yoke.preview(tiny, file, **options)
    first, second = (yoke.preview(tiny, file, **options, packing=True) for _ in range(2))
    assert "from the cache" in yoke.banner and first == second != blocks


def test_what_cannot_be_packed(yoke, tiny, tmp_path):
    (text := tmp_path / "book.txt").write_text("Once upon a time.\n")
    options = {"model_name_or_path": tiny, "packing": True}
    assert "--line_by_line" in yoke.error("preview", train_file=text, **options)
    options["train_file"] = yoke.file_for([{"text": "ab", "label": 0}, {"text": "c", "label": 1}])
    assert "--packing does not apply" in yoke.error("preview", task="classification", **options)
