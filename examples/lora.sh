#!/usr/bin/env bash
# The same as sft.sh with a LoRA adapter, which is then merged into a plain model.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/lora

"$yoke" train --model_name_or_path "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}" \
  --train_file "$here/tips.jsonl" --output_dir $out --overwrite_output_dir \
  --use_peft --lora_target_modules all-linear \
  --per_device_train_batch_size 4 --learning_rate 1e-3 "$@"
"$yoke" merge --model_name_or_path $out --output_dir $out-merged --overwrite_output_dir
"$yoke" generate --model_name_or_path $out-merged --prompt "Why are my pancakes flat?"
