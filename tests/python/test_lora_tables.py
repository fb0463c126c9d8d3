"""Adapters that train an encoder-decoder's tables of tokens, against `peft`."""

import peft
import pytest
import zoo
from pytest import approx
from test_lora import QUIET, adapted, written_by_peft

import yoke as yk

TASK = "seq2seq"
pytestmark = pytest.mark.filterwarnings("ignore:.*(save_embedding_layers|tie_word_embeddings)")


def assert_all_agree(yoke, adapter, rows):
    """yoke and `peft` on the adapter, and yoke and `transformers` on the merged model."""
    wanted = approx(
        zoo.score(peft.AutoPeftModelForSeq2SeqLM.from_pretrained(adapter), rows), rel=1e-5
    )
    merged = adapter / "merged"
    yoke("merge", model_name_or_path=adapter, output_dir=merged)
    assert yoke.evaluate(adapter, rows)["eval_loss"] == wanted
    assert yoke.evaluate(merged, rows)["eval_loss"] == wanted
    assert zoo.score(zoo.load(merged, TASK), rows) == wanted


@pytest.mark.parametrize(
    ("family", "is_tied", "modules"),
    [("t5", False, None), ("bart", False, None), ("t5", True, "embed_tokens")],
)
def test_tables_stay_apart_when_peft_grows_the_base(yoke, tmp_path, family, is_tied, modules):
    tokenizer = zoo.word_tokenizer("t5")
    new = len(tokenizer)
    base = zoo.make(
        tmp_path / "base", family, TASK, tokenizer, vocab_size=new, tie_word_embeddings=is_tied
    )
    rows = [{"input_ids": [5, new, 6], "labels": [new, 7, new]}]
    how = {"learning_rate": 1e-2, "max_steps": 3}
    run = yoke.train(
        base, rows, use_peft=True, add_tokens="<a>", lora_modules_to_save=modules, **how
    )
    assert_all_agree(yoke, run.folder, rows)
    assert_all_agree(yoke, yoke.train(run.folder, rows, **how).folder, rows)


@pytest.mark.parametrize(
    ("family", "modules"),
    [("t5", ["embed_tokens", "lm_head"]), ("bart", ["encoder.embed_tokens"])],
)
def test_each_stack_trains_a_table_of_its_own(yoke, tmp_path, family, modules):
    base, rows = zoo.make(tmp_path / "base", family), zoo.rows_for(family, TASK)
    start = tmp_path / "start"
    written_by_peft(base, start, TASK, modules_to_save=modules)
    run = yoke.train(start, rows, **QUIET)
    zoo.assert_follows(run, adapted(base, start, TASK), rows, adapted(base, run.folder, TASK))
    assert_all_agree(yoke, run.folder, rows[:4])

    model = adapted(base, run.folder, TASK)
    wanted = zoo.score(model, rows[:4])
    assert zoo.score(yk.Accelerator(cpu=True).prepare(model), rows[:4]) == approx(wanted, rel=1e-5)


def test_the_shared_table_is_not_trained_where_peft_would_not_read_it(yoke, tmp_path):
    base, rows = zoo.make(tmp_path / "base", "t5"), zoo.rows_for("t5", TASK, 4)
    options = {"model_name_or_path": base, "train_file": yoke.file_for(rows), "use_peft": True}
    assert '"embed_tokens"' in yoke.error("train", lora_modules_to_save="shared", **options)

    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", modules_to_save=["shared"])
    peft.get_peft_model(zoo.load(base, TASK), config).save_pretrained(tmp_path / "start")
    run = yoke.train(tmp_path / "start", rows, learning_rate=1e-2, max_steps=3)
    assert_all_agree(yoke, run.folder, rows)
