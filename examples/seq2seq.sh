#!/usr/bin/env bash
# T5 turns a recipe's step into a line of a shopping list.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/seq2seq

"$yoke" train --model_name_or_path "${MODEL:-google/flan-t5-small}" \
  --train_file "$here/shopping.jsonl" --output_dir $out --overwrite_output_dir \
  --source_prefix "shopping: " --learning_rate 5e-4 --num_train_epochs 6 \
  --validation_split_percentage 20 --predict_with_generate --num_beams 2 "$@"
"$yoke" generate --model_name_or_path $out --prompt "Fold in 80 grams of walnuts."
