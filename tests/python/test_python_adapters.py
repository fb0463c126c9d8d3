"""Adapters in the package's models, beside `peft`."""

import peft
import pytest
import reference
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights

import yoke as yk

NAMES = {0: "no", 1: "maybe", 2: "yes"}
BATCH = zoo.collate(zoo.rows_for("llama", "classification", 3), pad=7)


def base_of(kind, folder, **changes):
    return kind.AutoModelForSequenceClassification.from_pretrained(folder, **changes)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A classifier, and an adapter from `peft` that changes its layers and its head."""
    root = tmp_path_factory.mktemp("adapters")
    base = reference.make(root / "base", "llama", "classification", pad_token_id=7)
    config = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    adapted = peft.get_peft_model(base_of(hf, base), config)
    adapted.score.modules_to_save["default"].weight.data += 0.1
    adapted.peft_config["default"].init_lora_weights = True
    adapted.save_pretrained(root / "adapter")
    return base, root / "adapter"


@torch.no_grad()
def assert_same_logits(ours, theirs):
    assert ours(**BATCH).logits.numpy() == approx(theirs(**BATCH).logits.numpy(), abs=2e-5)


def test_an_adapter_keeps_the_config_of_its_base(folders, tmp_path):
    base, adapter = folders
    models = []
    for kind, wrapper in ((yk, yk), (hf, peft)):
        model = base_of(kind, base, id2label=NAMES)
        model.config.pad_token_id = zoo.EOS  # so each row is judged one token earlier
        models.append(wrapper.PeftModel.from_pretrained(model, adapter))
    ours, theirs = models
    assert ours.config.id2label == theirs.config.id2label == NAMES
    assert ours.config.pad_token_id == theirs.config.pad_token_id == zoo.EOS
    rows = [[5, 6, 7, zoo.EOS], [9, 8, zoo.EOS, zoo.EOS]]
    with torch.no_grad():
        found, wanted = (model(input_ids=torch.tensor(rows)).logits.numpy() for model in models)
    assert found == approx(wanted, abs=2e-5)

    ours.merge_and_unload().save_pretrained(tmp_path)
    saved = zoo.load(tmp_path, "classification")
    assert (saved.config.id2label, saved.config.pad_token_id) == (NAMES, zoo.EOS)
    assert_same_weights(saved.state_dict(), theirs.merge_and_unload().state_dict())
    with pytest.raises(ValueError, match="num_labels=3"):
        yk.PeftModel.from_pretrained(base_of(yk, base, num_labels=4), adapter)


@pytest.mark.parametrize("source", ["peft", "base and adapter", "adapter"])
def test_a_call_under_disable_adapter_is_of_the_base(folders, source):
    """It also leaves the optimizer's state alone, as a loop with a reference model needs."""
    base, adapter = folders

    def adapted(kind, wrapper):
        return wrapper.PeftModel.from_pretrained(base_of(kind, base), adapter, is_trainable=True)

    theirs = adapted(hf, peft)
    model = {
        "peft": lambda: adapted(hf, peft),
        "base and adapter": lambda: adapted(yk, yk),
        "adapter": lambda: base_of(yk, adapter),
    }[source]()
    optimizer = (torch.optim if source == "peft" else yk).AdamW(model.parameters())
    ours, optimizer = yk.Accelerator(cpu=True).prepare(model, optimizer)
    runs = [(ours, model, optimizer), (theirs, theirs, torch.optim.AdamW(theirs.parameters()))]
    losses = []
    for called, switched, own_optimizer in runs:
        for _ in range(3):
            with switched.disable_adapter(), torch.no_grad():
                anchor = called(**BATCH).logits
            loss = (called(**BATCH).logits - anchor).square().mean()
            loss.backward()
            own_optimizer.step()
            own_optimizer.zero_grad()
            losses.append(loss.item())
    assert losses[:3] == approx(losses[3:], rel=1e-4) and losses[2] < losses[0]
    assert_same_logits(ours, theirs)


def test_a_merged_adapter_is_not_added_twice(folders):
    model = peft.PeftModel.from_pretrained(base_of(hf, folders[0]), folders[1])
    model.merge_adapter()
    with pytest.raises(yk.UnsupportedError, match="unmerge_adapter"):
        yk.Accelerator(cpu=True).prepare(model)


def test_an_adapter_saved_onto_itself_loses_nothing(folders, tmp_path):
    base, adapter = folders
    yk.PeftModel.from_pretrained(base_of(yk, base), adapter).save_pretrained(tmp_path)
    model = yk.PeftModel.from_pretrained(base_of(yk, base), tmp_path)
    for _ in range(2):
        model.save_pretrained(tmp_path)
    assert_same_logits(model, peft.PeftModel.from_pretrained(base_of(hf, base), adapter))
    assert_same_logits(model, peft.PeftModel.from_pretrained(base_of(hf, base), tmp_path))


@pytest.mark.parametrize(
    "settings",
    [{"layers_to_transform": 0}, {"target_modules": r".*\.1\.mlp\.\w{2,2}_proj"}],
    ids=str,
)
def test_an_adapter_goes_on_the_layers_that_peft_chooses(folders, settings):
    settings = {"target_modules": ["q_proj"], "task_type": "SEQ_CLS"} | settings
    counts = []
    for kind, wrapper in ((yk, yk), (hf, peft)):
        model = wrapper.get_peft_model(base_of(kind, folders[0]), wrapper.LoraConfig(**settings))
        names = [name for name, _ in model.named_parameters() if "lora_A" in name]
        counts.append([name.removeprefix("base_model.model.").split(".lora")[0] for name in names])
    assert counts[0] == counts[1] and len(counts[0]) == 1


@pytest.mark.parametrize("family", ["gemma4_text", "modernbert"])
def test_modules_to_save_may_match_a_norm_without_weights(tmp_path, family):
    task = zoo.own_task(family)
    folder, rows = zoo.make(tmp_path, family), zoo.rows_for(family, task, 2)
    config = peft.LoraConfig(target_modules="all-linear", modules_to_save=["norm"])
    model = peft.get_peft_model(zoo.load(folder, task), config)
    for name, weight in model.named_parameters():
        weight.data += 0.1 * (".modules_to_save." in name)
    wanted = zoo.score(model, rows)
    assert zoo.score(yk.Accelerator(cpu=True).prepare(model), rows) == approx(wanted, rel=1e-5)


@pytest.mark.parametrize(("family", "task_type"), [("bart", "SEQ_CLS"), ("bert", None)])
def test_peft_may_adapt_a_classifiers_own_layers(yoke, tmp_path, family, task_type):
    folder = zoo.make(tmp_path / "base", family, "classification")
    rows = zoo.rows_for(family, "classification")

    def adapted():
        torch.manual_seed(0)
        config = peft.LoraConfig(task_type=task_type, target_modules="all-linear")
        return peft.get_peft_model(zoo.load(folder, "classification"), config)

    args = yk.TrainingArguments(tmp_path / "out", logging_steps=1, use_cpu=True, **zoo.SETTINGS)
    trainer = yk.Trainer(adapted(), args, train_dataset=rows)
    trainer.train()
    trainer.save_model()
    losses, _ = zoo.train(wanted := adapted(), rows)
    assert reference.logged(trainer.state) == approx(losses, rel=1e-4)
    score = zoo.score(wanted, rows)
    saved = peft.PeftModel.from_pretrained(zoo.load(folder, "classification"), tmp_path / "out")
    assert zoo.score(saved, rows) == approx(score, rel=1e-4)
    assert yoke.evaluate(tmp_path / "out", rows)["eval_loss"] == approx(score, rel=1e-4)
    yoke("merge", model_name_or_path=tmp_path / "out", output_dir="merged")
    merged = zoo.load(tmp_path / "merged", "classification")
    assert zoo.score(merged, rows) == approx(score, rel=1e-4)
