"""What test_python_accelerator_ranks.py runs in each of two processes, under `yoke.patch()`."""

import json
import os

import torch
import zoo
from torch.utils.data import DataLoader, IterableDataset

import yoke as yk
from yoke._ranks import world


def utilities(accelerate, make):
    accelerator, utils = make(), accelerate.utils
    own = accelerator.process_index
    if own == 1:
        accelerator.set_trigger()
    utils.set_seed(5, device_specific=True)
    facts = {
        "triggers": [accelerator.check_trigger() for _ in range(2)],
        "seed": torch.initial_seed(),
        "state": [accelerator.distributed_type, accelerate.state.AcceleratorState().num_processes],
        "objects": utils.gather_object([own]) + utils.broadcast_object_list([own], 1),
        "tensors": [
            utils.broadcast(torch.tensor(own), 1).item(),
            utils.gather(torch.tensor([own])).tolist(),
        ],
        "reduced": str(accelerator.reduce(torch.tensor([own + 1.0]).bfloat16(), "mean", 3)),
        "padded": accelerator.pad_across_processes((torch.ones(1, own + 1), torch.ones(1)), 1)[
            0
        ].tolist(),
        "only": [
            accelerator.on_main_process(lambda: "main")(),
            accelerator.on_last_process(lambda: "last")(),
            accelerator.on_local_process(local_process_index=1)(lambda: "second")(),
        ],
    }
    for inputs, pads in (([1, 2, 3], True), ({"rows": [1, 2, 3]}, False), ([1], False)):
        with accelerator.split_between_processes(inputs, pads) as part:
            facts.setdefault("parts", []).append(part)
    utils.wait_for_everyone()
    return facts


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(8))


def orders(accelerate, make):
    torch.manual_seed(0)
    accelerator, found = make(), []
    shuffled, dropping = accelerator.prepare(
        DataLoader(range(12), 2, shuffle=True), DataLoader(range(11), 3, drop_last=True)
    )
    found.append(next(iter(shuffled)).tolist())
    found += [batch.tolist() for _ in range(2) for batch in shuffled]
    found += [batch.tolist() for batch in accelerate.skip_first_batches(shuffled, 2)]
    found += [len(dropping), *(batch.tolist() for batch in dropping)]
    uneven = accelerator.prepare(DataLoader(range(9), 4))
    found += [accelerator.gather_for_metrics(batch).tolist() for batch in uneven]
    found += [len(accelerator.gather_for_metrics(torch.ones(4))) for _ in uneven]
    splitting = make(dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True))
    for rows in (range(8), Stream()):
        found += [batch.tolist() for batch in splitting.prepare(DataLoader(rows, 4))]
    return found


def local_sgd(accelerate, make, folder, rows, kind):
    accelerator, model = make(), zoo.load(folder, "clm").train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    loader = DataLoader(rows, 2, collate_fn=zoo.collate)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    losses = []
    for _ in range(2):
        with kind(accelerator, model, local_sgd_steps=2) as averaging:
            for batch in loader:
                accelerator.backward(loss := model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
                averaging.step()
                losses.append(loss.item())
    return losses


def save_alone_under_a_plugin(accelerate, folder, rows, out):
    plugin = accelerate.DeepSpeedPlugin(zero_stage=2, gradient_clipping=0.1)
    accelerator, model = yk.Accelerator(cpu=True, deepspeed_plugin=plugin), zoo.load(folder, "clm")
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1))
    accelerator.backward(model(**zoo.collate([rows[accelerator.process_index]])).loss)
    optimizer.step()
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        accelerator.unwrap_model(model).save_pretrained(out / "alone")
    accelerator.wait_for_everyone()


def a_short_last_round(folder, rows, out):
    """It saves within each step, as scripts do that count batches."""
    accelerator, model = (
        yk.Accelerator(cpu=True, gradient_accumulation_steps=2),
        zoo.load(folder, "clm"),
    )
    loader = DataLoader(rows[:9], 2, collate_fn=zoo.collate)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), loader
    )
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.save_state(out / "short")
    counts = []
    for batch in loader:
        with torch.no_grad():
            output = model.eval()(**batch)
        tokens = accelerator.pad_across_processes(output.logits.argmax(-1), dim=1)
        found = accelerator.gather_for_metrics((tokens, output.loss.repeat(2), output.loss))
        counts.append([len(part) for part in found])
    return counts


def refusal_of(call):
    try:
        return call()
    except yk.UnsupportedError as error:
        return str(error)


def run_both(folder, rows, out):
    yk.patch()
    import accelerate
    import accelerate.local_sgd

    # The libraries' own names, as they stand behind the patch.
    real, real_local_sgd = vars(accelerate)["Accelerator"], vars(accelerate.local_sgd)["LocalSGD"]
    first = accelerate.PartialState()
    facts = {"first": [first.process_index, first.num_processes]}

    def run(name, kind, local_kind):
        def make(**keywords):
            return kind(cpu=True, **keywords)

        facts[name] = {
            "utilities": utilities(accelerate, make),
            "orders": orders(accelerate, make),
            "losses": local_sgd(accelerate, make, folder, rows, local_kind),
        }
        return make

    make = run("yoke", accelerate.Accelerator, accelerate.local_sgd.LocalSGD)
    facts["refusal"] = refusal_of(lambda: local_sgd(accelerate, make, folder, rows, real_local_sgd))
    save_alone_under_a_plugin(accelerate, folder, rows, out)
    facts["counts"] = a_short_last_round(folder, rows, out)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    world.replace_torch_group("gloo")
    accelerate.state.AcceleratorState._reset_state(True)
    run("accelerate", real, real_local_sgd)
    (out / f"process{first.process_index}.json").write_text(json.dumps(facts))
