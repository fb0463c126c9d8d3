"""XLM-R on two processes, from a notebook or not: masked_lm_notebook.py MODEL TEXT OUTPUT"""

import sys

from datasets import load_dataset

from yoke import (
    DataCollatorForLanguageModeling,
    EarlyStoppingCallback,
    Trainer,
    TrainingArguments,
    XLMRobertaForMaskedLM,
    XLMRobertaTokenizerFast,
    notebook_launcher,
)

name, text_file, output_dir = sys.argv[1:]


def train():
    tokenizer = XLMRobertaTokenizerFast.from_pretrained(name, do_lower_case=True)
    model = XLMRobertaForMaskedLM.from_pretrained(name, device_map="auto")
    model.gradient_checkpointing_enable()

    def tokenize(rows):
        return tokenizer(
            rows["text"], padding="max_length", truncation=True, max_length=512, return_tensors="pt"
        )

    dataset = load_dataset("text", data_files=text_file, split="train")
    dataset = dataset.train_test_split(test_size=0.2)
    dataset = dataset.map(tokenize, batched=True, num_proc=4).remove_columns(["text"])

    args = TrainingArguments(
        output_dir=output_dir,
        overwrite_output_dir=True,
        num_train_epochs=3,
        per_device_train_batch_size=1,
        auto_find_batch_size=True,
        fp16=True,
        gradient_accumulation_steps=8,
        eval_accumulation_steps=4,
        evaluation_strategy="steps",
        eval_steps=2,
        save_steps=2,
        logging_steps=1,
        save_total_limit=2,
        load_best_model_at_end=True,
        report_to="wandb",
        save_safetensors=False,
    )
    trainer = Trainer(
        model=model,
        args=args,
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.15),
        train_dataset=dataset["train"],
        eval_dataset=dataset["test"],
        tokenizer=tokenizer,
        callbacks=[EarlyStoppingCallback(3)],
    )
    trainer.train()
    trainer.save_state()
    model.save_pretrained(output_dir)
    tokenizer.save_pretrained(output_dir)


notebook_launcher(train, num_processes=2)
