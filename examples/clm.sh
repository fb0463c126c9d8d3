#!/usr/bin/env bash
# GPT-2 learns to write recipes.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/clm

"$yoke" train --model_name_or_path "${MODEL:-distilbert/distilgpt2}" \
  --train_file "$here/recipes.txt" --output_dir $out --overwrite_output_dir \
  --block_size 64 --per_device_train_batch_size 4 --learning_rate 2e-4 "$@"
"$yoke" generate --model_name_or_path $out --prompt "Preheat the oven" --no_repeat_ngram_size 3
