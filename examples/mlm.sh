#!/usr/bin/env bash
# DistilBERT learns the language of recipes, and fills in a word.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/mlm

"$yoke" train --model_name_or_path "${MODEL:-distilbert/distilbert-base-uncased}" \
  --train_file "$here/recipes.txt" --output_dir $out --overwrite_output_dir \
  --max_seq_length 64 --validation_split_percentage 10 --eval_on_start "$@"
echo "Preheat the [MASK] and grease a tin." |
  "$yoke" predict --model_name_or_path $out --test_file /dev/stdin
