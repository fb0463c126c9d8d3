"""Runs each fuzzer from seeds that are made here. `make fuzz` gives them more time."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import tokenizers as tk
import torch
import transformers as hf
import zoo
from chats import CALL, TEMPLATES
from sentencepieces import ENGLISH, train
from support import byte_tokenizer, read_json
from test_chat_template import SNIPPETS
from test_chats import HI, REFUSED, WITH_TOOLS, chat, reply
from test_file_layouts import CONLL, CONLL_U, LISTS, tables_of
from test_files import ARCHIVES, BAD, CLEAN, FRAME, SAVED, SHAPES, tarred, zipped

SECONDS = os.environ.get("FUZZ_SECONDS")
TENSORS = {"a": torch.ones(2, 3), "b": torch.ones(4).half(), "c": torch.arange(3)}


def weights(folder, yoke):
    yield safetensors.torch.save(TENSORS, {"format": "pt"})


def pickles(folder, yoke):
    views = TENSORS | {"d": TENSORS["a"].T, "e": torch.nn.Parameter(TENSORS["a"][1:])}
    state = {"step": torch.ones(()), 0: [0.5, None, argparse.Namespace(a=TENSORS["b"])]}
    state[1] = state
    for is_zip, protocol in [(True, 2), (False, 2), (False, 4)]:
        how = {"_use_new_zipfile_serialization": is_zip, "pickle_protocol": protocol}
        for saved in (views, state):
            torch.save(saved, folder / "seed", **how)
            yield (folder / "seed").read_bytes()


def records(folder, yoke):
    byte_tokenizer(chat_template=TEMPLATES["marked turns"]).save_pretrained(folder / "model")
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    texts = [*CLEAN.values(), *SHAPES.values(), *(case[1] for case in BAD if len(case[1]) < 999)]
    texts += [
        "größe;label\na;0,5\nb;1,250\n",
        "source,target\na,b\n",
        CLEAN["csv"].encode("utf-16"),
    ]
    texts += ['tokens\ttags\n["a"]\t["O"]\n', json.dumps({"messages": turns})]
    texts += [*CONLL.values(), CONLL_U, json.dumps(FRAME.to_dict("records"))]
    texts += [FRAME.to_json(orient=orient) for orient in ("columns", "index", "split", "table")]
    texts += [save(CLEAN["csv"]) for save in SAVED.values()]
    classes = {"all/neg/1.txt": "a", "all/pos/1.txt": "b"}
    texts += [*ARCHIVES.values(), zipped(classes), tarred(classes).rstrip(b"\0") + bytes(1535)]
    for _, rows, _ in LISTS.values():
        texts += [(folder / name).read_bytes() for name in tables_of(rows, folder)[::3]]
    for i, text in enumerate(texts):
        content = text.encode() if isinstance(text, str) else text
        name = 2 if content[:1] in b"[{" else 4 if text in CONLL.values() else 0
        has_classes = b"all/neg" in content
        for choice in (name + 5 * (i % 8), 40 + name + 5 * (i % 8), 113 if has_classes else 73):
            yield bytes([choice]) + content


def layouts(folder, yoke):
    byte_tokenizer(chat_template=TEMPLATES["marked turns"]).save_pretrained(folder / "model")
    for family in ("bert", "llama", "t5"):
        settings = zoo.FAMILIES[family][0] | {"vocab_size": 257}
        hf.AutoConfig.for_model(family, **settings).save_pretrained(folder / family)
    samples = [
        {"id": [1, 2, 3], "tweet": ["a b", "c d", "é"], "label": [1.0, -1, None]},
        {"text": ["a"] * 4, "sentiment": ["p", "p ", "q", "q"], "m": [{"a": "b"}] * 4},
        {"premise": ["a", "b"], "hypothesis": ["c", "d"], "labels": [["x"], ["x", "y"]]},
        {"instruction": ["a", "b"], "input": ["", "c"], "output": ["d", 5], "system": ["s", None]},
        {"conversations": [[{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]] * 2},
        {"prompt": ["a"], "chosen": ["b"], "rejected": ["c"]},
        {"tokens": [["a", "b"]] * 2, "ner_tags": [[0, 3], [1, -100]]},
        {"input_ids": [[1, 2], [3]], "completion_mask": [[0, 1], [1]], "label": [0.5, 2]},
    ]
    for columns in samples:
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        yield from (bytes([choice]) + json.dumps(rows).encode() for choice in range(12))


def folders(folder, yoke):
    model = zoo.make(folder / "model", "gpt2", n_embd=4, n_head=1, n_layer=1)
    run = yoke.train(model, [{"input_ids": [1, 2]}], max_steps=240, save_steps=120)
    listed = read_json(run.folder / ".yoke-files.json")
    files = {".yoke-files.json": listed, "config.json": (run.folder / "config.json").read_text()}
    files["yoke_run.json"] = read_json(run.folder / "checkpoint-120/yoke_run.json")
    journal = {"format_version": 1, "staging": ".yoke-staging-a", "replaces": False}
    journal |= {"files": {"config.json": "0"}, "stale": {"vocab.json": True}}
    staged = {".yoke-staging-a/.yoke-files.json": listed, ".yoke-staging-a/config.json": "{}"}
    yield files | {".yoke-journal.json": journal, "vocab.json": "{}"} | staged
    yield files | {".yoke-log.jsonl": '{"step": 1}\n'}


def templates(folder, yoke):
    return (text.encode() for text in (*TEMPLATES.values(), *SNIPPETS))


def chats(folder, yoke):
    byte_tokenizer().save_pretrained(folder / "model")
    thinking = [HI, reply("<think>\nR\n</think>\n\nA"), HI, reply("é", reasoning_content="R")]
    calls = [HI, reply(tool_calls=[CALL]), {"from": "observation", "value": "9"}, reply("A")]
    for template in (*TEMPLATES.values(), WITH_TOOLS):
        for messages in (thinking[:2] * 2, thinking, calls, [HI, reply("A")] * 9):
            yield {"chat_template": template, "record": chat(*messages)}
    for i, (template, record, _) in enumerate(REFUSED):
        seed = {"chat_template": TEMPLATES.get(template, template), "record": record}
        yield seed | {["replies", "whole", "predicts"][i % 3]: True}


def tokenizers(folder, yoke):
    n, p, d = tk.normalizers, tk.pre_tokenizers, tk.decoders
    vocab = {token: i for i, token in enumerate(["<unk>", "▁", "e", "h", "he", "<0x0A>", "<s>"])}
    varied = tk.Tokenizer(tk.models.BPE(vocab, [("h", "e")], unk_token="<unk>", byte_fallback=True))
    varied.normalizer = n.Sequence(
        [n.NFKC(), n.Strip(), n.Prepend("▁"), n.Replace(tk.Regex(" +"), "▁")]
    )
    varied.pre_tokenizer = p.Sequence(
        [p.Split(tk.Regex(r"\p{L}+"), "isolated"), p.Digits(), p.Punctuation()]
    )
    varied.decoder = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1)])
    varied.add_special_tokens([tk.AddedToken("<s>", lstrip=True)])
    made = [byte_tokenizer(), zoo.word_tokenizer(), zoo.word_tokenizer("t5")]
    for tokenizer in [*made, hf.PreTrainedTokenizerFast(tokenizer_object=varied)]:
        tokenizer.save_pretrained(folder / "seed")
        yield {"text": "the  he"} | {path.name: read_json(path) for path in folder.glob("seed/*")}
    table = {"type": "Precompiled", "precompiled_charsmap": "AAQAA" + "AEAA" * 342 + "AAA"}
    yield {"tokenizer.json": json.loads(made[2].backend_tokenizer.to_str()) | {"normalizer": table}}
    yield {"vocab.txt": "[UNK]\n[CLS]\n[SEP]\nthe\n##e\n", "added_tokens.json": {"x": 5}}
    yield {
        "vocab.json": vocab,
        "merges.txt": "#version\nh e\n",
        "config.json": {"model_type": "gpt2"},
    }
    model, scored = {"vocab": vocab, "merges": ["h e"]}, {"vocab": [[token, 0] for token in vocab]}
    config = {"additional_special_tokens": ["eng_Latn", "de"], "do_lower_case": True}
    for name in ("gemma", "gpt_neox", "qwen3_5", "mpnet", "nllb", "deberta-v2", "camembert"):
        yield {
            "tokenizer.json": {"model": scored if name in ("deberta-v2", "camembert") else model},
            "tokenizer_config.json": config,
            "config.json": {"model_type": name},
        }
    # A SentencePiece model that is all ASCII: the unknown piece, three others, and a normalizer.
    pieces = "\n\t\n\5<unk>\x18\2\n\3\n\1e\n\3\n\1h\n\4\n\2he\x1a\0"
    files = dict.fromkeys(["source.spm", "target.spm", "sentencepiece.bpe.model"], pieces)
    files |= {"vocab.json": vocab, "target_vocab.json": vocab}
    config = {"separate_vocabs": True, "language_codes": "wmt21", "tgt_lang": "de"}
    for name in ("marian", "m2m_100"):
        yield files | {"tokenizer_config.json": config, "config.json": {"model_type": name}}


def sentencepiece_models(folder, yoke):
    """Each starts with the number of a class that reads it."""
    (folder / "rules.tsv").write_text("54\t74\n65 301\tE9\nA\t20\n")
    small = {"normalization_rule_tsv": str(folder / "rules.tsv"), "vocab_size": 100}
    unigram = train(ENGLISH, **small, user_defined_symbols=("<s>[",))
    bpe = train(ENGLISH, **small | {"model_type": "bpe", "byte_fallback": True, "vocab_size": 360})
    for i, model in enumerate([unigram, bpe, bpe, bpe, unigram, unigram, bpe, bpe, unigram]):
        yield bytes([i]) + model


def configs(folder, yoke):
    for family, (values, _) in zoo.FAMILIES.items():
        config = hf.AutoConfig.for_model(family, **values | {"vocab_size": 257})
        yield {"config.json": json.loads(config.to_json_string(use_diff=False))}
    bnb = hf.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=["lm_head", "h.0.*fc"])
    settings = zoo.FAMILIES["gpt2"][0] | {"quantization_config": bnb.to_dict()}
    yield {"config.json": settings | {"model_type": "gpt2"}}
    rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    for kind in ("llama3", "linear", "yarn", "dynamic"):
        scaling = rope | {"rope_type": kind, "original_max_position_embeddings": 50}
        yield {
            "config.json": zoo.DECODER
            | {"model_type": "llama", "vocab_size": 257, "rope_scaling": scaling}
        }


def checkpoints(folder, yoke):
    model = zoo.make(folder / "model", "gpt2", n_embd=4, n_head=1, n_layer=1)
    rows = yoke.file_for([{"input_ids": [1, 2, 3, 4, 5]}, {"input_ids": [1, 2]}])
    options = {"validation_file": rows, "eval_strategy": "steps", "early_stopping_patience": 2}
    run = yoke.train(model, rows, max_steps=3, save_steps=1, **options)
    saved = shutil.copytree(run.folder / "checkpoint-1", folder / "checkpoint-1")
    files = {name: read_json(saved / name) for name in ("yoke_run.json", "trainer_state.json")}
    yield files
    yield files | {"yoke_checkpoint.json": read_json(saved / "yoke_checkpoint.json")}


def trainers_files(folder, yoke):
    model = zoo.make(folder / "model", "gpt2", n_embd=4, n_head=1, n_layer=1)
    args = hf.TrainingArguments(folder, max_steps=1, eval_strategy="steps", use_cpu=True)
    args.logging_steps, args.metric_for_best_model, args.greater_is_better = 1, "loss", False
    rows = [{"input_ids": [1, 2], "labels": [1, 2]}]
    hf.Trainer(zoo.load(model, "clm"), args, zoo.collate, rows, rows).train()
    saved = folder / "checkpoint-1"
    torch.save({"scale": 2.0, "_growth_tracker": 1}, saved / "scaler.pt")
    for i, name in enumerate(("optimizer.pt", "scheduler.pt", "scaler.pt", "training_args.bin")):
        state = torch.load(saved / name, weights_only=False)
        torch.save(state, folder / "seed", _use_new_zipfile_serialization=False)
        yield from (bytes([i]) + path.read_bytes() for path in (saved / name, folder / "seed"))
    yield b"\4" + (saved / "trainer_state.json").read_bytes()


@pytest.mark.parametrize(
    ("program", "seeds", "runs"),
    [
        ("weights", weights, 20000),
        ("weights", pickles, 20000),
        ("records", records, 2000),
        ("layout", layouts, 1500),
        ("folder", folders, 500),
        ("template", templates, 5000),
        ("chat", chats, 1000),
        ("tokenizer", tokenizers, 1500),
        ("sentencepiece", sentencepiece_models, 1000),
        ("config", configs, 300),
        ("checkpoint", checkpoints, 300),
        ("trainer_checkpoint", trainers_files, 500),
    ],
)
@pytest.mark.timeout(300 + int(SECONDS or 0))
def test_fuzzer(yoke, sanitized_dir, tmp_path, program, seeds, runs):
    """An input that fails is left in tmp_path."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        (corpus := Path(name, "corpus")).mkdir()
        for i, seed in enumerate(seeds(Path(name), yoke)):
            (corpus / str(i)).write_bytes(
                seed if isinstance(seed, bytes) else json.dumps(seed).encode()
            )
        flags = [f"-max_total_time={SECONDS}"] if SECONDS else [f"-runs={runs}", "-seed=1"]
        flags += [f"-artifact_prefix={tmp_path}/", "-timeout=60", "-rss_limit_mb=4096"]
        env = {"OMP_NUM_THREADS": 1, "FUZZ_TORCH": seeds is pickles or None}
        command = [sanitized_dir / f"tests/fuzz/fuzz_{program}", *flags, corpus]
        run = subprocess.run(
            command,
            cwd=name,
            env=yoke.environment(env),
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    print(run.stderr[-6000:])
    assert run.returncode == 0 and "Done " in run.stderr
    assert int(re.findall(r"ft: (\d+)", run.stderr)[-1]) > 100, "no coverage guides the fuzzer"
