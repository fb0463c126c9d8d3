"""A hand-written loop: own_loop.py MODEL TRAIN.txt TEST.txt OUTPUT [--unbatched]"""

import sys

import torch
from datasets import load_dataset
from torch.utils.data import DataLoader

from yoke import Accelerator, AdamW, GPT2LMHeadModel, GPT2TokenizerFast

name, train_file, test_file, output_dir, *flags = sys.argv[1:]

tokenizer = GPT2TokenizerFast.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token


def tokenize(rows):
    batch = tokenizer(rows["text"], truncation=True, padding="max_length", max_length=512)
    batch["labels"] = [
        [token if is_real else -100 for token, is_real in zip(ids, mask, strict=True)]
        for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    ]
    return batch


dataset = load_dataset("text", data_files={"train": train_file, "test": test_file})
dataset = dataset.filter(lambda row: row["text"].strip())
dataset = dataset.map(tokenize, batched=True, remove_columns=["text"])
dataset.set_format("torch")
train, test = dataset["train"], dataset["test"]
if "--unbatched" not in flags:
    train, test = DataLoader(train, batch_size=4), DataLoader(test, batch_size=4)

accelerator = Accelerator()
model = GPT2LMHeadModel.from_pretrained(name)
optimizer = AdamW(model.parameters(), lr=5e-5)
model, optimizer, train, test = accelerator.prepare(model, optimizer, train, test)

model.train()
for batch in train:
    inputs = {key: value.to(accelerator.device) for key, value in batch.items()}
    loss = model(**inputs).loss
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    accelerator.print("train loss", loss.item())

model.eval()
with torch.no_grad():
    for batch in test:
        inputs = {key: value.to(accelerator.device) for key, value in batch.items()}
        accelerator.print("test loss", model(**inputs).loss.item())

accelerator.wait_for_everyone()
if accelerator.is_main_process:
    accelerator.unwrap_model(model).save_pretrained(output_dir)
