#!/usr/bin/env python3
"""Does with the Python package's Trainer what `yoke train` does with the benchmarks' flags."""

import json
import sys
from pathlib import Path

from timing import LORA

from yoke import AutoConfig, AutoModel, LoraConfig, Trainer, TrainingArguments, get_peft_model


def main() -> None:
    flags = dict(flag.removeprefix("--").split("=") for flag in sys.argv[1:])
    if flags.pop("use_peft", None):
        base = AutoModel.from_pretrained(flags.pop("model_name_or_path"))
        model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **LORA))
        flags = {name: value for name, value in flags.items() if not name.startswith("lora_")}
    else:
        model = AutoModel.from_config(AutoConfig.from_pretrained(flags.pop("config_name")))
    rows = list(map(json.loads, Path(flags.pop("train_file")).read_text().splitlines()))
    options = {
        k: json.loads(v) if v.isdigit() or v in ("true", "false") else v for k, v in flags.items()
    }
    trainer = Trainer(model, TrainingArguments(**options), train_dataset=rows)
    trainer.save_metrics("train", trainer.train().metrics)
    trainer.save_state()


if __name__ == "__main__":
    main()
