"""SFTTrainer with each of PyTorch's samplers: own_samplers.py MODEL RECORDS.jsonl OUTPUT

Start it with `torchrun --nproc_per_node 2`. Each process prints the rows that it got.
"""

import json
import sys

from datasets import load_dataset
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)

from yoke import AutoTokenizer, DataCollatorForSeq2Seq, SFTConfig, SFTTrainer

name, records_file, output_dir = sys.argv[1:]

SAMPLERS = {
    "random": RandomSampler,
    "weighted": lambda rows: WeightedRandomSampler(
        [1 + i % 3 for i in range(len(rows))], len(rows)
    ),
    "distributed": DistributedSampler,
    "batch": lambda rows: BatchSampler(SequentialSampler(rows), batch_size=3, drop_last=False),
}


class SamplingTrainer(SFTTrainer):
    def _get_train_sampler(self, train_dataset=None):
        return SAMPLERS[self.args.run_name](self.train_dataset)


class NotingCollator(DataCollatorForSeq2Seq):
    def __call__(self, features):
        batches.append([feature.pop("row") for feature in features])
        return super().__call__(features)


tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
records = load_dataset("json", data_files=records_file, split="train")
records = records.add_column("row", range(len(records)))

for sampler in SAMPLERS:
    batches = []
    args = SFTConfig(
        output_dir=f"{output_dir}/{sampler}",
        run_name=sampler,
        num_train_epochs=1,
        per_device_train_batch_size=2,
        logging_steps=1,
        save_strategy="no",
        remove_unused_columns=False,
    )
    trainer = SamplingTrainer(
        model=name,
        args=args,
        train_dataset=records,
        processing_class=tokenizer,
        data_collator=NotingCollator(tokenizer),
    )
    trainer.train()
    trainer.save_state()
    seen = {"sampler": sampler, "process": args.process_index, "batches": batches}
    sys.stdout.write(json.dumps(seen) + "\n")
