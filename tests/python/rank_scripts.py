"""What test_python_ranks.py runs in each process. It leaves PyTorch alone, to start fast."""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np

import yoke as yk


def report(folder, **facts):
    (folder / f"process{os.environ.get('RANK', 0)}.json").write_text(json.dumps(facts))


def arguments(folder, **changes):
    usual = {"use_cpu": True, "logging_steps": 1, "save_strategy": "no", "learning_rate": 1e-3}
    return yk.TrainingArguments(folder, **usual | changes)


def train_and_predict(model, rows, folder, settings):
    model = yk.AutoModelForSequenceClassification.from_pretrained(model, num_labels=3)
    trainer = yk.Trainer(
        model,
        arguments(folder, global_batch_size=5, per_device_eval_batch_size=2, **settings),
        train_dataset=rows,
        compute_metrics=lambda p: {"rows": len(p.label_ids)},
    )
    trainer.train()
    predictions, _, metrics = trainer.predict(rows)
    trainer.save_model()
    report(
        folder,
        losses=[entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        predictions=predictions.ravel().tolist(),
        metrics=[metrics["test_loss"], metrics["test_rows"]],
        has_torch="torch" in sys.modules,
    )


def train_on_a_stream(model, rows, folder, settings):
    """The last step has one row, and so some ranks have none."""

    class Stream:
        def __iter__(self):
            return (row | {"labels": row["input_ids"]} for row in rows)

    trainer = yk.Trainer(
        yk.AutoModelForCausalLM.from_pretrained(model),
        arguments(folder, global_batch_size=len(rows) - 1, max_steps=2, fp32=True, **settings),
        train_dataset=Stream(),
    )
    trainer.train()
    report(folder, losses=[entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


def gather(folder):
    accelerator = yk.Accelerator(cpu=True)
    own = accelerator.process_index
    report(
        folder,
        draws=[random.random(), np.random.random()],
        gathered=accelerator.gather({"rows": np.full((own, 2), own)})["rows"].tolist(),
        texts=accelerator.gather_for_metrics([f"from {own}"]),
        padded=accelerator.pad_across_processes(np.ones(own + 1, int)).tolist(),
        mean=accelerator.reduce(np.array(own), "mean").item(),
        large=int(accelerator.gather(np.full(700_000 * own, own)).sum()),
    )


def misbehave(model, rows, folder, how):
    """Process 1 does so at step 2 of an endless run."""

    class Misbehaving(yk.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if args.process_index == 1 and state.global_step == 2:
                {
                    "raises": lambda: {}["from process 1"],
                    "dies": lambda: os.kill(os.getpid(), signal.SIGKILL),
                    "stalls": lambda: time.sleep(100),
                    "interrupts": lambda: os.kill(os.getppid(), signal.SIGINT),
                }[how]()

    report(folder, pid=os.getpid())
    args = arguments(folder / "out", max_steps=10**6, save_strategy="steps", save_steps=10**6)
    args.ddp_timeout = 2 if how == "stalls" else args.ddp_timeout
    yk.Trainer(
        yk.AutoModel.from_pretrained(model), args, None, rows, callbacks=[Misbehaving]
    ).train()


def differ(model, rows, folder):
    rows = rows[: 4 + int(os.environ["RANK"])]
    yk.Trainer(yk.AutoModel.from_pretrained(model), arguments(folder), None, rows).train()


def own_loop(model, rows, folder):
    import torch
    from torch.utils.data import DataLoader

    accelerator = yk.Accelerator(cpu=True)
    model = yk.AutoModel.from_pretrained(model)
    tokenizer = yk.AutoTokenizer.from_pretrained(model.name_or_path, pad_token="<|endoftext|>")
    loader = DataLoader(rows, 2, collate_fn=yk.DataCollatorForSeq2Seq(tokenizer))
    model, optimizer, loader = accelerator.prepare(model, yk.AdamW(model.parameters()), loader)
    lengths = []
    for batch in loader:
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        lengths += accelerator.gather_for_metrics(batch["attention_mask"].sum(1)).tolist()
    accelerator.save_state(Path(folder, "state"))
    report(folder, lengths=lengths, world=torch.distributed.get_world_size())


def loop_with_dropout(model, rows, batch_size, **settings):
    """Calls the model twice on each batch, as R-Drop does. Returns the gradients' norms."""
    from torch.utils.data import DataLoader

    yk.set_seed(0)
    accelerator = yk.Accelerator(cpu=True, **settings)
    tokenizer = yk.AutoTokenizer.from_pretrained(model, pad_token="<|endoftext|>")
    model = yk.AutoModel.from_pretrained(model).train()
    loader = DataLoader(rows, batch_size, collate_fn=yk.DataCollatorForSeq2Seq(tokenizer))
    model, optimizer, loader = accelerator.prepare(model, yk.AdamW(model.parameters()), loader)
    norms = []
    for batch in loader:
        output = model(**batch)
        accelerator.backward(output.loss + 2 * model(**batch).loss)
        if accelerator.is_main_process:  # a forward that the others do not make
            assert len(output.logits) == len(batch["input_ids"])
        norms.append(accelerator.clip_grad_norm_(model.parameters(), 1).item())
        optimizer.step()
    return norms


def shuffling_pipe(accelerator):
    from torch.utils.data import DataLoader
    from torch.utils.data.datapipes.iter import IterableWrapper

    pipe = IterableWrapper(range(8)).shuffle().sharding_filter()
    return [batch.tolist() for batch in accelerator.prepare(DataLoader(pipe, 2, shuffle=True))]


def shuffling_stream(accelerator):
    """Batches of row numbers, which each process's copy shuffles in its own way."""
    from torch.utils.data import DataLoader, IterableDataset

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(random.Random(accelerator.process_index).sample(range(8), 8))

    return [batch.tolist() for batch in accelerator.prepare(DataLoader(Stream(), 2))]


def count_items(model, rows):
    """Scales the loss as Accelerate's example of accumulation for causal models does."""
    accelerator, model = yk.Accelerator(cpu=True), yk.AutoModel.from_pretrained(model)
    model, _ = accelerator.prepare(model, yk.AdamW(model.parameters()))
    row = {key: [values] for key, values in rows[accelerator.process_index].items()}
    accelerator.backward(model(**row, num_items_in_batch=50).loss * accelerator.num_processes)
    return accelerator.clip_grad_norm_(model.parameters(), 1).item()


def own_loops(model, rows, folder):
    """Several in one launch, since each process takes seconds to import PyTorch."""
    import accelerate
    import torch.distributed as dist

    (folder / "first").mkdir(exist_ok=True)
    own_loop(model, rows, folder / "first")
    facts = {
        "dropout": loop_with_dropout(model, rows, 2, dropout=0.3),
        "exclusive": loop_with_dropout(model, rows, 2, dropout=0.3, exclusive_shards=True),
        "norm": count_items(model, rows),
        "pipe": shuffling_pipe(yk.Accelerator(cpu=True)),
        "stream": shuffling_stream(yk.Accelerator(cpu=True)),
    }
    own = dist.get_rank()
    dist.destroy_process_group()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=own, world_size=2)
    report(folder, accelerates_stream=shuffling_stream(accelerate.Accelerator(cpu=True)), **facts)


def use_torch_distributed(folder):
    """The same calls on yoke's group, and on Gloo's, which the script starts itself."""
    import torch
    import torch.distributed as dist

    accelerator = yk.Accelerator(cpu=True)
    own = accelerator.process_index
    results = {"yoke": collectives(own), "refusals": []}
    for call in (lambda: dist.new_group(backend="gloo"), lambda: dist.send(torch.ones(1), 1 - own)):
        try:
            call()
        except Exception as error:
            results["refusals"].append(str(error))
    print("has used yoke's group", flush=True)
    while not (folder / "go on").exists():
        time.sleep(0.02)
    dist.destroy_process_group()
    dist.init_process_group("gloo", f"file://{folder}/store", rank=own, world_size=2)
    results["gloo"] = collectives(own)
    report(folder, local=accelerator.local_process_index, **results)


def collectives(own):
    import torch
    import torch.distributed as dist

    results = {}

    def run(name, call, *shape):
        """On this process's numbers, and on an output of that shape."""
        given, out = torch.arange(4) * (own + 2) + own + 1, torch.zeros(shape, dtype=torch.int64)
        call(given, out)
        results[name] = (out if shape else given).tolist()

    for kind in ("SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
        run(kind, lambda x, _, kind=kind: dist.all_reduce(x, getattr(dist.ReduceOp, kind)))
    run("async", lambda x, _: dist.all_reduce(x, async_op=True).wait())
    run("new_group", lambda x, _: dist.all_reduce(x, group=dist.new_group()))
    run("broadcast", lambda x, _: dist.broadcast(x, 1))
    run("reduce", lambda x, _: (dist.reduce(x, 1), x.mul_(own)))
    run("all_gather", lambda x, out: dist.all_gather(list(out), x), 2, 4)
    run("into_tensor", lambda x, out: dist.all_gather_into_tensor(out, x), 8)
    run("gather", lambda x, out: dist.gather(x, list(out) if own else None, 1), 2, 4)
    run("scatter", lambda x, out: dist.scatter(out, list(x.chunk(2)) if own else None, 1), 2)
    run("reduce_scatter", lambda x, out: dist.reduce_scatter_tensor(out, x), 2)
    run("all_to_all", lambda x, out: dist.all_to_all_single(out, x), 4)
    dist.barrier()
    results["gathered"], results["sent"] = [None, None], [{"from": own}]
    dist.all_gather_object(results["gathered"], "a" * (own + 1))
    dist.broadcast_object_list(results["sent"], 1)
    torch.manual_seed(own)
    layer = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    for _ in range(2):
        layer(torch.full((1, 2), own + 1.0)).sum().backward()
    results["ddp"] = [layer.module.weight.tolist(), layer.module.weight.grad.tolist()]
    return results
