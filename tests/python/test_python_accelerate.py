"""Scripts that run under both Accelerators: yoke's, and that of `accelerate`."""

import copy
import json
import pickle

import accelerate
import peft
import pytest
import reference
import torch
import zoo
from pytest import approx
from reference import assert_same_weights
from torch.optim.lr_scheduler import MultiStepLR, OneCycleLR

import yoke as yk
from yoke._models.wrappers import trainer_of

BATCHES = [zoo.collate(rows) for rows in reference.in_order(zoo.rows_for("llama", "clm", 12), 2)]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """It keeps its settings for the whole process."""
    accelerate.state.AcceleratorState._reset_state(True)
    yield
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()


class Loop:
    def __init__(self, kind, folder, schedule=None, **settings):
        self.accelerator = kind.Accelerator(**{"cpu": True} | settings)
        self.original = zoo.load(folder, "clm").train()
        self.torch_optimizer = torch.optim.AdamW(self.original.parameters(), 1e-2)
        self.model, self.optimizer = self.accelerator.prepare(self.original, self.torch_optimizer)
        self.schedule = schedule and self.accelerator.prepare(schedule(self.torch_optimizer))

    def backward(self, batch=BATCHES[0]):
        loss = self.model(**batch).loss
        self.accelerator.backward(loss)
        return loss.item()

    def run(self, batches):
        losses = []
        for batch in batches:
            with self.accelerator.accumulate(self.model):
                losses.append(self.backward(batch))
                self.optimizer.step()
                if self.schedule:
                    self.schedule.step()
                self.optimizer.zero_grad()
        return losses


def assert_same_models(ours, theirs):
    assert_same_weights(ours.original.state_dict(), theirs.original.state_dict(), 1e-4)


def test_the_first_reference_is_the_model_that_trains(llama, tmp_path):
    figures = {}
    for kind in (yk, accelerate):
        loop, figures[kind] = Loop(kind, llama), []
        model = loop.original
        model.config.architectures = None  # saving sets it, which must not count as a change
        for batch in BATCHES[:3]:
            loop.backward(BATCHES[-1])
            model.zero_grad()
            loop.accelerator.backward(model(**batch).loss)
            figures[kind].append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1).item())
            figures[kind].append(model.lm_head.weight.grad.norm().item())
            loop.optimizer.step()
            loop.optimizer.zero_grad()
            figures[kind].append(model.lm_head.weight.norm().item())
        loop.run(BATCHES[3:4])
        model.save_pretrained(tmp_path / kind.__name__)
        loop.run(BATCHES[4:5])
        for copied in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            figures[kind].append(copied(**BATCHES[0]).loss.item())
        figures[kind] += model.eval().generate(torch.tensor([[5]]), max_new_tokens=3)[0].tolist()
    assert figures[yk] == approx(figures[accelerate], rel=1e-4)
    saved = [zoo.load(tmp_path / name, "clm").state_dict() for name in ("yoke", "accelerate")]
    assert_same_weights(*saved, 1e-4)


@pytest.mark.parametrize("how", ["load_state_dict", "data", "frozen"])
def test_what_a_script_does_to_the_first_reference_reaches_the_engine(llama, how):
    loops, losses = [Loop(kind, llama) for kind in (yk, accelerate)], []
    for loop in loops:
        loop.run(BATCHES[:1])
        if how == "data":
            loop.original.lm_head.weight.data *= 0.5
        elif how == "frozen":
            loop.original.lm_head.requires_grad_(False)
        else:
            loop.original.load_state_dict(zoo.load(llama, "clm").state_dict())
        losses.append(loop.backward())
        losses.append(loop.accelerator.clip_grad_norm_(loop.model.parameters(), 1).item())
    assert losses[:2] == approx(losses[2:], rel=2e-5)
    for loop in loops:
        loop.optimizer.step()
        loop.optimizer.zero_grad()
        loop.optimizer = loop.accelerator.prepare(torch.optim.AdamW(loop.original.parameters()))
        loop.run(BATCHES[1:3])
    assert_same_models(*loops)


@pytest.mark.parametrize("is_own", [True, False], ids=["yoke's model", "a prepared model"])
def test_freezing_and_unfreezing_keep_each_tensors_state(llama, tmp_path, is_own):
    def start(kind):
        loop = Loop(kind, llama)
        if kind is yk and is_own:
            loop.original = yk.AutoModel.from_pretrained(llama).train()
            optimizer = yk.AdamW(loop.original.parameters(), 1e-2)
            loop.model, loop.optimizer = loop.accelerator.prepare(loop.original, optimizer)
        return loop

    loops = [start(yk), start(accelerate)]
    for loop in loops:
        layers = loop.original.model.layers
        for first, second in ((False, True), (True, False), (True, True)):
            layers[0].requires_grad_(first)
            layers[1].requires_grad_(second)
            loop.run(BATCHES[:2])
    loops[0].accelerator.save_state(tmp_path)
    loops.append(start(yk))
    loops[-1].accelerator.load_state(tmp_path)
    for loop in loops:
        loop.run(BATCHES[2:4])
    assert_same_models(loops[0], loops[1])
    assert_same_models(loops[2], loops[1])

    loops[0].backward()
    loops[0].original.lm_head.requires_grad_(False)
    with pytest.raises(yk.UnsupportedError, match="between a backward and its step"):
        loops[0].run(BATCHES[:1])


def test_a_loop_that_only_watches(llama):
    import wandb.integration.torch.wandb_torch

    figures = {}
    for kind in (yk, accelerate):
        loop, found = Loop(kind, llama), figures.setdefault(kind, [])
        watcher = wandb.integration.torch.wandb_torch.TorchHistory()
        watcher.add_log_gradients_hook(loop.original, log_freq=100)
        watcher.add_log_parameters_hook(loop.original, log_freq=100)
        loop.run(BATCHES[:1])
        for batch in BATCHES[1:3]:
            loop.backward(batch)
            found += [parameter.grad.norm() for parameter in loop.original.parameters()]
        grad = loop.original.lm_head.weight.grad
        found += [(grad**2).sum(), torch.isnan(grad).any(), grad.isfinite().all()]
        found.append(loop.accelerator.distributed_type == accelerate.DistributedType.NO)
        loop.optimizer.step()
        loop.optimizer.zero_grad()
        found.append(loop.backward())
    assert list(map(float, figures[yk])) == approx(list(map(float, figures[accelerate])), rel=1e-4)


def test_a_prepared_models_state_dict_has_the_originals_names(llama):
    original = peft.get_peft_model(zoo.load(llama, "clm"), peft.LoraConfig(r=2))
    model = yk.Accelerator(cpu=True).prepare(original)
    assert model.state_dict().keys() == original.state_dict().keys()


def test_optimizer_state_that_would_be_wrong_is_refused(llama):
    loop = Loop(yk, llama)
    head = loop.torch_optimizer.param_groups[0]["params"].pop()
    loop.run(BATCHES[:1])
    loop.torch_optimizer.add_param_group({"params": [head]})
    with pytest.raises(yk.UnsupportedError, match="joined the optimizer"):
        loop.run(BATCHES[:1])


def noise_on_gradients(loop):
    for parameter in loop.original.parameters():
        parameter.grad += torch.randn_like(parameter)


MEDDLING = {
    "hook on a parameter": lambda loop: loop.original.lm_head.weight.register_hook(torch.neg),
    "hook on a module": lambda loop: loop.original.model.norm.register_full_backward_pre_hook(
        lambda _, grads: (-grads[0],)
    ),
    "one gradient dropped": lambda loop: setattr(loop.original.lm_head.weight, "grad", None),
    "rows of one zeroed": lambda loop: loop.original.lm_head.weight.grad.data[:99].zero_(),
    "noise": noise_on_gradients,
    "clipping by value": lambda loop: torch.nn.utils.clip_grad_value_(
        loop.original.parameters(), 1e-8
    ),
    "a penalty": lambda loop: loop.original.lm_head.weight.square().sum().backward(),
    "the first optimizer": lambda loop: loop.torch_optimizer.step(),
}


@pytest.fixture(scope="module")
def undisturbed(llama):
    model = zoo.load(llama, "clm")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(2):
        model(**BATCHES[0]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("name", MEDDLING)
def test_what_changes_pytorchs_update_is_refused(llama, undisturbed, name):
    def script(kind):
        loop = Loop(kind, llama)
        for _ in range(2):
            loop.backward()
            MEDDLING[name](loop)
            loop.optimizer.step()
            loop.optimizer.zero_grad()
        return loop.original.state_dict()

    assert not all(tensor.equal(undisturbed[key]) for key, tensor in script(accelerate).items())
    with pytest.raises(yk.UnsupportedError):
        script(yk)


def test_hooks_from_before_and_on_yokes_own_model_are_refused(llama):
    model = zoo.load(llama, "clm")
    model.lm_head.weight.register_hook(torch.neg)
    own = yk.AutoModel.from_pretrained(llama)
    for call in (
        lambda: yk.Accelerator(cpu=True).prepare(model),
        lambda: yk.Trainer(model),
        lambda: own.lm_head.weight.register_hook(torch.neg),
        lambda: own.model.norm.register_forward_hook(print),
    ):
        with pytest.raises(yk.UnsupportedError, match="hook"):
            call()


SCHEDULES = {
    "MultiStepLR": lambda optimizer: MultiStepLR(optimizer, [1, 4], 0.3),
    "OneCycleLR": lambda optimizer: OneCycleLR(optimizer, 1e-2, 6, base_momentum=0.3),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_pytorchs_schedules_go_on_after_load_state(llama, tmp_path, name):
    theirs = Loop(accelerate, llama, SCHEDULES[name])
    wanted = theirs.run(BATCHES)
    first = Loop(yk, llama, SCHEDULES[name])
    losses = first.run(BATCHES[:3])
    first.accelerator.save_state(tmp_path)
    ours = Loop(yk, llama, SCHEDULES[name])
    ours.accelerator.load_state(tmp_path)
    assert losses + ours.run(BATCHES[3:]) == approx(wanted, rel=2e-5)
    assert_same_models(ours, theirs)


def test_a_state_of_the_first_release_keeps_its_milestones(llama, tmp_path, monkeypatch):
    """It lists no types, and JSON has made the milestones text."""
    first = Loop(yk, llama, SCHEDULES["MultiStepLR"])
    first.run(BATCHES[:3])
    dumps = json.dumps

    def as_released(state, **how):
        if isinstance(state, dict):
            state = {key: state[key] for key in state.keys() - {"types", "groups"}}
        return dumps(state, **how)

    with monkeypatch.context() as patch:
        patch.setattr(json, "dumps", as_released)
        first.accelerator.save_state(tmp_path)
    assert "types" not in json.loads((tmp_path / "yoke_accelerator.json").read_text())
    second = Loop(yk, llama, SCHEDULES["MultiStepLR"])
    second.accelerator.load_state(tmp_path)
    assert second.run(BATCHES[3:]) == first.run(BATCHES[3:])
    assert second.schedule.get_last_lr() == approx([1e-2 * 0.3**2])


def test_each_step_reads_the_groups_anew(llama):
    loops = [Loop(kind, llama) for kind in (yk, accelerate)]
    for loop in loops:
        loop.run(BATCHES[:2])
        loop.optimizer.param_groups[0].update(betas=(0.5, 0.6), eps=1e-3, weight_decay=1)
        loop.run(BATCHES[2:4])
    assert_same_models(*loops)
    loops[0].optimizer.param_groups[0]["maximize"] = True
    with pytest.raises(yk.UnsupportedError, match="maximize"):
        loops[0].run(BATCHES[:1])


def test_the_variables_of_accelerate_launch(llama, monkeypatch):
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "3")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    loops = [Loop(kind, llama, cpu=False) for kind in (yk, accelerate)]
    assert loops[0].run(BATCHES) == approx(loops[1].run(BATCHES), rel=2e-5)
    assert trainer_of(loops[0].model).engine.options["use_cpu"]

    accelerate.state.AcceleratorState._reset_state(True)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    ours, theirs = (Loop(kind, llama) for kind in (yk, accelerate))
    assert ours.accelerator.mixed_precision == theirs.accelerator.mixed_precision == "bf16"
    assert trainer_of(ours.model).engine.options["bf16"]

    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    assert trainer_of(Loop(yk, llama).model).engine.options["zero_stage"] == 2
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "false")
    monkeypatch.setenv("ACCELERATE_USE_MEGATRON_LM", "true")
    with pytest.raises(yk.UnsupportedError, match="zero_stage"):
        yk.Accelerator()


def test_a_model_in_bf16_keeps_its_trained_values_in_fp32(llama, tmp_path):
    """Steps this small would all be rounded away, and PyTorch in fp32 shows what they add up to."""
    models = [zoo.load(llama, "clm").bfloat16(), zoo.load(llama, "clm")]
    models[1].load_state_dict(models[0].state_dict())
    start = copy.deepcopy(models[1].state_dict())
    for kind, model in zip((yk, accelerate), models, strict=True):
        accelerator = kind.Accelerator(cpu=True, mixed_precision="no")
        for batch in BATCHES[:2]:
            prepared, optimizer = accelerator.prepare(
                model, torch.optim.AdamW(model.parameters(), 1e-5)
            )
            prepared(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    yk.Trainer(models[0], yk.TrainingArguments(tmp_path)).save_model()
    saved = zoo.load(tmp_path, "clm").state_dict()
    for name, wanted in models[1].state_dict().items():
        assert (saved[name] - wanted).norm() <= 0.01 * (start[name] - wanted).norm(), name
