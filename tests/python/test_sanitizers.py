"""Allocations that fail, and the ranks' threads under ThreadSanitizer."""

import os
from pathlib import Path

import pytest
import quantized
import zoo
from chats import TEMPLATES, conversation
from jobs import WAYS
from support import END, ROOT, byte_tokenizer, slow_but

THREADS = Path(os.environ.get("YOKE_THREADS_BUILD", ROOT / "build/threads")).resolve()


@pytest.mark.parametrize("stride", slow_but([16], [16, 1]))
@pytest.mark.parametrize("family", ["llama", "bert", "t5"])
def test_a_failed_allocation_is_an_error_and_leaks_nothing(
    yoke, sanitized_dir, tmp_path, family, stride
):
    options = {"max_steps": 1, "output_dir": "out", "save_strategy": "no", "use_cpu": True}
    if family == "llama":
        tokenizer = byte_tokenizer(pad_token=END, chat_template=TEMPLATES["marked turns"])
        data = yoke.file_for([{"messages": conversation(("user", "a"), ("assistant", "b"))}])
        options |= {"use_peft": True}
    else:
        tokenizer, data = zoo.word_tokenizer(family), tmp_path / "a.csv"
        data.write_text(f"text,{'label' if family == 'bert' else 'target'}\nthe,a\nthing,b\n")
        options |= {"validation_file": data} if family == "bert" else {"add_tokens": "new"}
    model = zoo.make(tmp_path / "model", family, tokenizer=tokenizer)
    yoke.program = sanitized_dir / "tests/allocation/failing_allocations"
    env = {"OMP_NUM_THREADS": 1, "ALLOCATION_STRIDE": stride}
    run = yoke("train", model_name_or_path=model, train_file=data, env=env, **options)
    assert "error: \n" not in run.stderr


@pytest.mark.parametrize("stride", slow_but([32], [32, 1]))
@pytest.mark.parametrize("is_prequantized", [False, True])
def test_the_same_holds_for_quantized_weights(
    yoke, sanitized_dir, tmp_path, is_prequantized, stride
):
    model = zoo.make(tmp_path / "model", "gpt2", n_layer=1)
    options = quantized.FORMATS["nested"] | {"llm_int8_skip_modules": "lm_head,c_fc"}
    if is_prequantized:
        quantized.load(model, "clm", options).save_pretrained(model := tmp_path / "quantized")
    options |= {"use_peft": True, "max_steps": 1, "save_strategy": "no", "use_cpu": True}
    options |= {"train_file": yoke.file_for([{"input_ids": [1, 2]}]), "output_dir": "out"}
    yoke.program = sanitized_dir / "tests/allocation/failing_allocations"
    env = {"OMP_NUM_THREADS": 1, "ALLOCATION_STRIDE": stride}
    assert "error: \n" not in yoke("train", model_name_or_path=model, env=env, **options).stderr


@pytest.mark.parametrize("way", WAYS)
def test_rank_threads_do_not_race(yoke, job, way):
    yoke.program = THREADS / "yoke"
    options = job | WAYS[way] | {"num_processes": 3, "save_steps": 2, "eval_strategy": "steps"}
    # OpenMP's own synchronisation is hidden from the sanitizer, so each rank gets one thread.
    # So is that of oneDNN's cache.
    (skipped := yoke.folder / "suppressions").write_text("called_from_lib:libdnnl.so\n")
    env = {"OMP_NUM_THREADS": 1, "TSAN_OPTIONS": f"halt_on_error=1 suppressions={skipped}"}
    yoke("train", env=env, max_steps=options.pop("max_steps"), report_to="tensorboard", **options)
    options["test_file"] = options["validation_file"]
    assert (
        "resum"
        in yoke(
            "train", env=env, max_steps=7, resume_from_checkpoint=True, max_new_tokens=2, **options
        ).stderr
    )
