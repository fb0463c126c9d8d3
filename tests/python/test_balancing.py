"""The experts' load-balancing loss, beside `transformers` and TRL."""

import datasets
import peft
import pytest
import torch
import transformers as hf
import trl
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from test_families import edit_config

import yoke as yk

MOE, WEIGHT = "qwen3_moe", 0.5
SHAPE = {"num_hidden_layers": 3, "mlp_only_layers": [1]}
USUAL = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": "none"}
USUAL |= {"logging_steps": 1, "disable_tqdm": True, "max_steps": 3, "learning_rate": 1e-3}
USUAL |= {"train_sampling_strategy": "sequential", "per_device_train_batch_size": 4}
PAIRS = [
    {"prompt": f"{i**i} is", "completion": " odd." if i % 2 else " even, I say."} for i in range(12)
]


def sparsely_labelled(rows):
    """Each step has a row without a label, and one whose labels end early."""
    for i, row in enumerate(rows):
        kept = [0, 2, None, None][i % 4]
        if kept is not None:
            row["labels"][kept:] = [-100] * (len(row["labels"]) - kept)
    return rows


ROWS = sparsely_labelled(zoo.rows_for(MOE, "clm", longest=20))


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    asks = {"output_router_logits": True, "router_aux_loss_coef": WEIGHT}
    return zoo.make(tmp_path_factory.mktemp("balanced"), MOE, norm_topk_prob=True, **SHAPE | asks)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Its config has a weight for the loss, but does not turn it on."""
    return zoo.make(tmp_path_factory.mktemp("published"), MOE, router_aux_loss_coef=WEIGHT, **SHAPE)


def test_any_cut_follows_pytorch_on_whole_steps(yoke, balanced):
    whole = yoke.train(balanced, ROWS, **zoo.SETTINGS)
    zoo.assert_follows(whole, zoo.load(balanced, "clm"), ROWS, zoo.load(whole.folder, "clm"))
    for way in (
        {"micro_batch_tokens": 2},
        {"gradient_checkpointing": True},
        {"num_processes": 2, "zero_stage": 0, "micro_batch_tokens": 24},
        {"num_processes": 3, "zero_stage": 2},
        {"num_processes": 5, "zero_stage": 3, "gradient_checkpointing": True},
        {"num_processes": 3, "device_map": "auto", "micro_batch_tokens": 2},
    ):
        run = yoke.train(balanced, ROWS, use_cpu=True, **zoo.SETTINGS | {"max_steps": 3} | way)
        for key in ("loss", "grad_norm"):
            assert run.logged(key) == approx(whole.logged(key)[:3], rel=1e-5), way


def test_the_count_has_the_steps_dropout(yoke, balanced):
    options = zoo.SETTINGS | {"max_steps": 3, "dropout": 0.3, "neftune_noise_alpha": 5}
    options |= {"use_peft": True, "lora_target_modules": "all-linear", "init_lora_weights": False}
    whole, cut = (yoke.train(balanced, ROWS, micro_batch_tokens=n, **options) for n in (999, 2))
    for key in ("loss", "grad_norm"):
        assert cut.logged(key) == approx(whole.logged(key), rel=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bits_follow_fp32(yoke, published, precision):
    """With this weight, the gradient is nearly all the routers'."""
    options = zoo.SETTINGS | {"max_steps": 1, "router_aux_loss_coef": 20}
    options |= {"use_peft": True, "lora_target_modules": "gate"}
    wanted = yoke.train(published, ROWS, **options)
    run = yoke.train(published, ROWS, **options, fp32=None, **{precision: True})
    assert run.logged("loss") == approx(wanted.logged("loss"), rel=5e-3)
    assert run.logged("grad_norm") == approx(wanted.logged("grad_norm"), rel=0.1)


def test_evaluation_and_the_option(yoke, balanced, published):
    with torch.no_grad():
        wanted = zoo.load(published, "clm")(**zoo.collate(ROWS), output_router_logits=True)
    for way in ({}, {"num_processes": 2, "device_map": "auto", "use_cpu": True}):
        found = yoke.evaluate(
            published, ROWS, router_aux_loss_coef=WEIGHT, token_metrics=True, **way
        )
        assert found["eval_loss"] == approx(wanted.loss.item(), rel=1e-5)
        assert found["eval_aux_loss"] == approx(wanted.aux_loss.item(), rel=1e-5)
    assert found["perplexity"] == approx(yoke.evaluate(published, ROWS)["perplexity"], rel=1e-5)

    model = zoo.load(balanced, "clm")
    smoothed = yoke.evaluate(balanced, ROWS, label_smoothing_factor=0.1)["eval_loss"]
    model.config.output_router_logits = False
    plain = yoke.evaluate(balanced, ROWS, router_aux_loss_coef=0)["eval_loss"]
    assert plain == approx(zoo.score(model, ROWS), rel=1e-5)
    batch = zoo.collate(ROWS)
    smoother = hf.trainer_pt_utils.LabelSmoother(0.1)
    assert smoothed == approx(smoother(model(**batch), batch["labels"], True).item(), rel=1e-5)


def test_a_model_without_the_loss_refuses_the_option(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "llama")
    files = {"model_name_or_path": folder, "validation_file": yoke.file_for(ROWS)}
    assert "LlamaForCausalLM has none" in yoke.error("eval", router_aux_loss_coef=0.1, **files)


def test_a_resumed_run_logs_the_same(yoke, balanced):
    options = {"max_steps": 4, "logging_steps": 4, "token_metrics": True}
    whole = yoke.train(balanced, ROWS, save_steps=2, **options)
    checkpoint = whole.folder / "checkpoint-2"
    again = yoke.train(balanced, ROWS, resume_from_checkpoint=checkpoint, **options)
    assert again.logged("aux_loss") == whole.logged("aux_loss") != []


def assert_same_run(ours, theirs, keys):
    for key in keys:
        assert logged(ours.state, key) == approx(logged(theirs.state, key), rel=1e-4), key
    assert_same_weights(ours.model.state_dict(), theirs.model.state_dict(), 1e-4)


def labels_its_padding(rows):
    batch = zoo.collate(rows)
    return batch | {"labels": batch["input_ids"]}


@pytest.mark.parametrize("case", ["plain", "labelled padding", "own loss"])
def test_trainer(balanced, tmp_path, case):
    def trained(library):
        class OwnLoss(library.Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
                outputs = model(**inputs, num_items_in_batch=num_items_in_batch)
                return (2 * outputs.loss, outputs) if return_outputs else 2 * outputs.loss

        kind = OwnLoss if case == "own loss" else library.Trainer
        collate = labels_its_padding if case == "labelled padding" else zoo.collate
        args = library.TrainingArguments(tmp_path, **USUAL)
        trainer = kind(zoo.load(balanced, "clm"), args, collate, ROWS, ROWS[:8])
        trainer.model_accepts_loss_kwargs = False
        trainer.train()
        trainer.evaluate()
        return trainer

    assert_same_run(trained(yk), trained(hf), ["loss", "grad_norm", "eval_loss"])


def test_each_call_of_a_loop_has_its_own_loss(balanced):
    """The first backward comes after the second forward, so its routing is counted again."""

    def step(model, optimizer, backward):
        losses = [model(**zoo.collate(rows)).loss for rows in (ROWS[:4], ROWS[4:7])]
        backward(losses[0] + 3 * losses[1])
        optimizer.step()
        return [loss.item() for loss in losses]

    ours, theirs = zoo.load(balanced, "clm"), zoo.load(balanced, "clm")
    accelerator = yk.Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(ours, torch.optim.SGD(ours.parameters(), 0.5))
    wanted = step(theirs, torch.optim.SGD(theirs.parameters(), 0.5), torch.Tensor.backward)
    assert step(model, optimizer, accelerator.backward) == approx(wanted, rel=1e-5)
    assert_same_weights(model.state_dict(), theirs.state_dict())


def test_what_a_call_refuses(balanced):
    model, batch = yk.AutoModelForCausalLM.from_pretrained(balanced), zoo.collate(ROWS[:4])
    output = model(**batch, output_router_logits=True)
    assert output.loss.item() == approx(zoo.score(zoo.load(balanced, "clm"), ROWS[:4]), rel=1e-5)
    for message, read in {
        "cannot give aux_loss": lambda: output.aux_loss,
        "num_items_in_batch": lambda: model(**batch, num_items_in_batch=999).loss,
        "cannot turn output_router_logits off": lambda: model(**batch, output_router_logits=False),
    }.items():
        with pytest.raises(yk.UnsupportedError, match=message):
            read()


def sft_trainer(library, model, folder, kind=None, more=None, **settings):
    records = datasets.Dataset.from_list(PAIRS)
    args = library.SFTConfig(str(folder), **USUAL | {"gradient_checkpointing": False} | settings)
    kind = kind or library.SFTTrainer
    return kind(model, args, None, records, records.select(range(6)), **more or {})


@pytest.mark.parametrize(
    "settings",
    [{}, {"router_aux_loss_coef": 2.0, "loss_type": "dft"}, {"router_aux_loss_coef": 0.0}],
    ids=["the config's", "given", "off"],
)
def test_sft_trainer(published, tmp_path, settings):
    """yoke's step has two batches, where TRL's has one."""
    halves = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    ours = sft_trainer(yk, zoo.load(published, "clm"), tmp_path, **settings | halves)
    theirs = sft_trainer(trl, zoo.load(published, "clm"), tmp_path, **settings)
    for trainer in (ours, theirs):
        trainer.train()
        trainer.evaluate()
    assert_same_run(ours, theirs, ["loss", "grad_norm", "aux_loss", "eval_loss", "eval_aux_loss"])
    assert ours.router_aux_loss_coef == theirs.router_aux_loss_coef
    assert not ours.model.config.output_router_logits


def test_sft_trainer_on_packs_with_an_adapter(tmp_path):
    """The config leaves the weight out. Unless it is padding-free, TRL counts a pack's padding."""
    edit_config(folder := zoo.make(tmp_path / "model", MOE), {"router_aux_loss_coef": ...})
    more = {"peft_config": peft.LoraConfig(target_modules=["q_proj"])}
    settings = {"packing": True, "max_length": 48, "max_steps": 1, "padding_free": True}
    ours, theirs = (
        sft_trainer(x, str(folder), tmp_path, None, more, **settings) for x in (yk, trl)
    )
    ours.train()
    theirs.train()
    for key in ("loss", "aux_loss"):
        assert logged(ours.state, key) == approx(logged(theirs.state, key), rel=1e-5)


def test_sft_trainer_refuses_it_beside_an_override(published, tmp_path):
    class OwnLoss(yk.SFTTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**inputs).loss

    with pytest.raises(yk.UnsupportedError, match="router_aux_loss_coef=0"):
        sft_trainer(yk, str(published), tmp_path, OwnLoss)
    assert not sft_trainer(
        yk, str(published), tmp_path, OwnLoss, router_aux_loss_coef=0.0
    ).aux_loss_enabled
