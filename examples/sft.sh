#!/usr/bin/env bash
# A chat model learns to answer with short kitchen tips.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/sft

"$yoke" train --model_name_or_path "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}" \
  --train_file "$here/tips.jsonl" --output_dir $out --overwrite_output_dir \
  --per_device_train_batch_size 4 --learning_rate 1e-4 "$@"
"$yoke" generate --model_name_or_path $out --prompt "Why are my pancakes flat?"
