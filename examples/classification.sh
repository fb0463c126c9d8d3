#!/usr/bin/env bash
# DistilBERT sorts a cook's questions.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/classification

"$yoke" train --model_name_or_path "${MODEL:-distilbert/distilbert-base-uncased}" \
  --train_file "$here/questions.jsonl" --output_dir $out --overwrite_output_dir \
  --learning_rate 1e-4 --num_train_epochs 6 --validation_split_percentage 20 "$@"
printf '%s\n' "Can I freeze pesto?" "What can I use instead of tahini?" |
  "$yoke" predict --model_name_or_path $out --test_file /dev/stdin
