"""A German GPT-2, such as dbmdz/german-gpt2, on recipes: german_recipes.py MODEL TEXT OUTPUT"""

import sys

from datasets import load_dataset

from yoke import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

name, text_file, output_dir = sys.argv[1:]

tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token
recipes = load_dataset("text", data_files=text_file, split="train")
recipes = recipes.map(
    lambda rows: tokenizer(rows["text"], truncation=True, max_length=128), batched=True
)
recipes = recipes.train_test_split(test_size=0.15, seed=0)

model = AutoModelForCausalLM.from_pretrained(name)
args = TrainingArguments(
    output_dir=output_dir,
    overwrite_output_dir=True,
    num_train_epochs=3,
    per_device_train_batch_size=32,
    per_device_eval_batch_size=64,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=4,
    logging_steps=1,
    warmup_steps=2,
    prediction_loss_only=True,
)
trainer = Trainer(
    model=model,
    args=args,
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=recipes["train"],
    eval_dataset=recipes["test"],
)
trainer.train()
trainer.save_model()
trainer.save_state()

prompt = tokenizer("Die Zwiebeln", return_tensors="pt").to(model.device)
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=20)[0]))
