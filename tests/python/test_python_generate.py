"""The arguments of `generate` that scripts use, beside `transformers`."""

import collections
import ctypes
import inspect
import subprocess

import pytest
import surface
import torch
import transformers as hf
import zoo
from pytest import approx
from support import ROOT

import yoke as yk
from yoke._models import generation, generation_hooks

IDS = torch.tensor([[5, 6, 7, 8], [9, 40, 3, 100], [200, 31, 31, 17]])
OFTEN = list(range(100, 140))  # as EOS ids, they end the texts at all lengths
USUAL = {"max_new_tokens": 8, "pad_token_id": 1}
SCORED = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


@pytest.fixture(scope="module", params=["llama", "t5"])
def models(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    zoo.make(folder, request.param, tie_word_embeddings=False)
    return yk.AutoModel.from_pretrained(folder), zoo.load(folder, zoo.own_task(request.param))


def both(models, **how):
    return [model.generate(IDS, **USUAL | how) for model in models]


def assert_same_scores(found, wanted):
    assert found.isinf().equal(wanted.isinf())
    assert found[~found.isinf()].numpy() == approx(wanted[~wanted.isinf()].numpy(), abs=1e-4)


def favour_successor(ids, scores):
    return scores + 3 * torch.nn.functional.one_hot((ids.sum(1) + 1) % 257, scores.shape[1])


def ends_in_thirds(ids, _):
    return ids[:, -1] % 3 == 0


@pytest.mark.parametrize(
    "how",
    [
        {"encoder_repetition_penalty": 3.0, "encoder_no_repeat_ngram_size": 2},
        {"begin_suppress_tokens": list(range(200)), "forced_bos_token_id": 7},
        {"exponential_decay_length_penalty": (2, 3.0), "eos_token_id": [11, 12, 13]},
        {"sequence_bias": {(50,): 9.0, (50, 50): -float("inf"), (50, 60): 20.0}},
        {"sequence_bias": [[[50], 9.0]], "bad_words_ids": [[50, 50], [7]], "num_beams": 2},
        {"num_beams": 4, "num_return_sequences": 3, "eos_token_id": OFTEN},
        {"num_beams": 3, "renormalize_logits": True, "suppress_tokens": list(range(150))},
        {"logits_processor": [favour_successor], "eos_token_id": OFTEN},
        {"logits_processor": [favour_successor], "eos_token_id": OFTEN, "num_beams": 3},
        {"stopping_criteria": [ends_in_thirds]},
        {"prefix_allowed_tokens_fn": lambda row, ids: [row + 20, len(ids), 90], "num_beams": 2},
        {"synced_gpus": False, "use_cache": False, "top_k": None, "eos_token_id": None},
    ],
    ids=lambda how: "-".join(how),
)
def test_the_texts_are_those_of_transformers(models, how):
    found, wanted = both(models, **how)
    assert found.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    "how",
    [
        {"temperature": 0.5, "top_p": 0.8, "min_p": 0.2},
        {"temperature": 0.1, "typical_p": 0.4, "top_k": None},
        {"temperature": 0.1, "epsilon_cutoff": 0.02, "renormalize_logits": True},
        {"temperature": 0.1, "eta_cutoff": 0.05},
        {"top_k": 9, "num_beams": 2},
    ],
    ids=lambda how: "-".join(how),
)
def test_sampling_draws_from_the_same_scores(models, how):
    found, wanted = both(models, do_sample=True, max_new_tokens=1, **SCORED | how)
    assert_same_scores(found.scores[0], wanted.scores[0])


def test_sampled_beams_are_drawn_as_often(models):
    how = {"do_sample": True, "num_beams": 2, "top_k": 5, "temperature": 0.3, "max_new_tokens": 1}
    yk.set_seed(0)
    found, wanted = (
        collections.Counter(model.generate(IDS[:1].repeat(600, 1), **how)[:, -1].tolist())
        for model in models
    )
    assert len(found) > 1
    assert all(abs(found[token] - wanted[token]) < 60 for token in found | wanted)


@pytest.mark.parametrize("beams", [1, 3])
def test_scores_and_logits(models, beams):
    found, wanted = both(
        models, num_beams=beams, repetition_penalty=1.3, eos_token_id=None, **SCORED
    )
    assert found[0].equal(wanted["sequences"])
    for name in ("scores", "logits"):
        assert_same_scores(torch.stack(found[name]), torch.stack(wanted[name]))
    if beams > 1:
        assert_same_scores(found.sequences_scores, wanted.sequences_scores)
        with pytest.raises(yk.UnsupportedError, match="beam_indices"):
            found.beam_indices  # noqa: B018
    else:
        transitions = (
            model.compute_transition_scores(wanted.sequences, wanted.scores, normalize_logits=True)
            for model in models
        )
        assert_same_scores(*transitions)


def test_a_streamer_and_stop_strings(tiny, capsys):
    tokenizer, shown = hf.AutoTokenizer.from_pretrained(tiny), []
    models = yk.AutoModel.from_pretrained(tiny), zoo.load(tiny, "clm")
    inputs = tokenizer("ab", return_tensors="pt")
    how = {"max_new_tokens": 30, "suppress_tokens": list(range(90, 257)), "no_repeat_ngram_size": 1}
    text = tokenizer.decode(models[1].generate(**inputs, **how)[0])
    for model in models:
        streamer = hf.TextStreamer(tokenizer, skip_prompt=True)
        model.generate(
            **inputs, **how, streamer=streamer, stop_strings=text[6:9], tokenizer=tokenizer
        )
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1] == text[2:9] + "\n"


def test_padding_is_inferred_and_a_prompt_may_be_missing(tmp_path):
    folder = zoo.make(tmp_path, "llama", pad_token_id=3, bos_token_id=9)
    models = yk.AutoModel.from_pretrained(folder), zoo.load(folder, "clm")
    for ids in (torch.tensor([[3, 3, 5], [6, 7, 8]]), None):
        found, wanted = (model.generate(ids, max_new_tokens=5).tolist() for model in models)
        assert found == wanted


@pytest.mark.parametrize("way", [{"zero_stage": 3}, {"device_map": "auto"}], ids=str)
def test_several_devices_give_the_same_texts(tmp_path, way):
    folder, texts = zoo.make(tmp_path, "llama"), []
    for options in ({}, {"num_processes": 2} | way):
        model = yk.Accelerator(cpu=True, **options).prepare(yk.AutoModel.from_pretrained(folder))
        with pytest.raises(ZeroDivisionError):
            model.generate(IDS, logits_processor=[lambda *_: 1 / 0])
        yk.set_seed(1)
        texts.append(
            [
                model.generate(IDS, do_sample=True, num_return_sequences=2, **USUAL).tolist(),
                model.generate(IDS, stopping_criteria=[ends_in_thirds], **USUAL).tolist(),
                model.generate(IDS, num_beams=3, num_return_sequences=2, **USUAL).tolist(),
            ]
        )
    assert texts[0] == texts[1]


def test_seq2seq_trainer_follows_the_models_own_config(tmp_path):
    model = zoo.load(zoo.make(tmp_path, "t5", tie_word_embeddings=False), "seq2seq")
    model.generation_config.update(
        num_beams=3, max_length=7, min_length=7, bad_words_ids=[[50, 50]], use_cache=False
    )
    model.generation_config.sequence_bias = [[[50], 9.0]]
    args = yk.Seq2SeqTrainingArguments(tmp_path / "out", predict_with_generate=True)
    rows = zoo.rows_for("t5", "seq2seq", 3, longest=9)
    found = yk.Seq2SeqTrainer(model, args, zoo.collate).predict(rows).predictions
    batch = zoo.collate(rows)
    wanted = model.generate(batch["input_ids"], attention_mask=batch["attention_mask"])
    assert found.tolist() == wanted.tolist()


HONOURED = {"bad_words_ids", "begin_suppress_tokens", "bos_token_id", "decoder_start_token_id"}
HONOURED |= {"do_sample", "early_stopping", "encoder_no_repeat_ngram_size", "eos_token_id"}
HONOURED |= {"encoder_repetition_penalty", "epsilon_cutoff", "eta_cutoff", "forced_bos_token_id"}
HONOURED |= {"exponential_decay_length_penalty", "forced_eos_token_id", "length_penalty", "min_p"}
HONOURED |= {"max_length", "max_new_tokens", "max_time", "min_length", "min_new_tokens", "top_k"}
HONOURED |= {"no_repeat_ngram_size", "num_beams", "num_return_sequences", "output_logits", "top_p"}
HONOURED |= {"output_scores", "pad_token_id", "renormalize_logits", "repetition_penalty", "inputs"}
HONOURED |= {"return_dict_in_generate", "sequence_bias", "stop_strings", "suppress_tokens"}
HONOURED |= {"temperature", "typical_p", "generation_config", "logits_processor", "streamer"}
HONOURED |= {"stopping_criteria", "prefix_allowed_tokens_fn", "kwargs"}
NEEDLESS = ("assistant", "cache", "compile", "lookbehind", "low_memory", "ngram", "lookup", "mtp")
NEEDLESS += ("speculation", "batching", "prefill", "invalid", "version", "synced_gpus")


def test_every_other_argument_only_tunes_speed_or_is_refused_by_name(tiny):
    real, own = zoo.load(tiny, "clm"), yk.AutoModel.from_pretrained(tiny)
    names = {*surface.public_members(real.generation_config)} & vars(real.generation_config).keys()
    how = {"do_sample": True, "num_beams": 2, "return_dict_in_generate": True, "max_new_tokens": 1}
    for name in (names | inspect.signature(real.generate).parameters.keys()) - HONOURED:
        if any(word in name for word in NEEDLESS) and name != "assistant_ensemble_weight":
            assert own.generate(IDS, **how, **{name: 2}).sequences.shape == (3, 5)
        else:
            with pytest.raises(yk.UnsupportedError, match=name):
                own.generate(IDS, **how, **{name: 2})
    assert not surface.missing_parameters(real.generate, own.generate)


def test_the_generation_config_has_the_members_and_files_of_transformers(tiny, tmp_path):
    real, own = (kind.GenerationConfig.from_pretrained(tiny, num_beams=2) for kind in (hf, yk))
    methods = [name for name in surface.public_members(real) if callable(getattr(real, name))]
    assert all(callable(getattr(own, name)) for name in methods)
    assert not surface.signature_gaps(real, own)
    own.save_pretrained(tmp_path)
    assert hf.GenerationConfig.from_pretrained(tmp_path) == real


def test_the_structs_are_laid_out_as_in_the_header():
    facts = []
    for name, kind in (
        ("generate_call", generation.GenerateCall),
        ("generation_step", generation_hooks.Step),
    ):
        facts.append(f"sizeof(yoke_{name}) == {ctypes.sizeof(kind)}")
        facts += [
            f"offsetof(yoke_{name}, {f}) == {getattr(kind, f).offset}" for f, _ in kind._fields_
        ]
    source = "#include <yoke/yoke.h>\n" + "".join(f'_Static_assert({f}, "");\n' for f in facts)
    command = ["cc", f"-I{ROOT}/include", "-fsyntax-only", "-xc", "-"]
    assert subprocess.run(command, input=source, text=True, check=False).returncode == 0
