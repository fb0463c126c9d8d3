"""A coder model or Flan-T5 over every device: split_model.py MODEL RECORDS.jsonl OUTPUT

Start it with `python`, or with `torchrun --nproc_per_node 2`.
"""

import sys

from datasets import load_dataset

from yoke import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)

name, records_file, output_dir = sys.argv[1:]

has_encoder = AutoConfig.from_pretrained(name).is_encoder_decoder
kind = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
model = kind.from_pretrained(name, device_map="auto")
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token


def tokenize(record):
    if has_encoder:
        return tokenizer(record["prompt"], text_target=record["completion"])
    prompt = tokenizer(record["prompt"])["input_ids"]
    answer = tokenizer(record["completion"] + tokenizer.eos_token, add_special_tokens=False)[
        "input_ids"
    ]
    return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


trainer = Trainer(
    model=model,
    args=TrainingArguments(
        output_dir,
        num_train_epochs=1,
        per_device_train_batch_size=2,
        logging_steps=1,
        save_strategy="no",
    ),
    train_dataset=load_dataset("json", data_files=records_file, split="train").map(tokenize),
    data_collator=DataCollatorForSeq2Seq(tokenizer, model=model),
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model()
trainer.save_state()
