"""Plain PyTorch loops, for what the Python package's scripts must match."""

import torch
import transformers as hf
import zoo

NO_DROPOUT = {
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "bert": {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
    "xlm-roberta": {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
    "t5": {"dropout_rate": 0},
    "llama": {},
}


def make(folder, family, task=None, **changes):
    return zoo.make(folder, family, task, **NO_DROPOUT[family] | changes)


def losses_of(model, steps, rate=5e-5, warmup=0, loss_of=zoo.loss_of):
    """What Trainer's defaults make of each step's rows."""
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], rate, weight_decay=0
    )
    schedule = hf.get_scheduler("linear", optimizer, warmup, len(steps))
    losses = []
    for rows in steps:
        loss = loss_of(model.eval(), rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def in_order(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def shuffled(rows, size, epochs, seed=42):
    steps = []
    for epoch in range(epochs):
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed + epoch))
        steps += in_order([rows[i] for i in order], size)
    return steps


def logged(state, key="loss"):
    history = state["log_history"] if isinstance(state, dict) else state.log_history
    return [entry[key] for entry in history if key in entry]


def assert_same_weights(ours, wanted, bound=2e-5):
    ours, wanted = zoo.comparable(ours), zoo.comparable(wanted)
    assert ours
    for name, tensor in ours.items():
        assert (tensor - wanted[name]).norm() <= bound * wanted[name].norm(), name


def fold(key, *coordinates):
    """The engine's counter-based random numbers."""
    for coordinate in coordinates:
        key = (key + (coordinate + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def masked(ids, tokenizer, step, place, seed=42):
    """The row with the masks that the engine draws for that place of that step."""
    row = {"input_ids": list(ids), "labels": [-100] * len(ids)}
    for i, token in enumerate(ids):
        bits = fold(seed, 3, step, place, i)
        if token not in tokenizer.all_special_ids and (bits >> 32) / 2**32 < 0.15:
            row["labels"][i] = token
            if (tenth := bits % 2**32 % 10) < 9:
                other = fold(bits, 0) % len(tokenizer)
                row["input_ids"][i] = tokenizer.mask_token_id if tenth < 8 else other
    return row
