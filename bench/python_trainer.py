#!/usr/bin/env python3
"""Does with the Python package's Trainer what `yoke train` does with the benchmarks' flags."""

import json
import sys
from pathlib import Path

from yoke import AutoConfig, AutoModel, Trainer, TrainingArguments


def main() -> None:
    flags = dict(flag.removeprefix("--").split("=") for flag in sys.argv[1:])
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
