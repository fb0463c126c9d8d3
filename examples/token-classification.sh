#!/usr/bin/env bash
# DistilBERT finds the amounts and the foods in a sentence.
set -euo pipefail
here=$(dirname "$0")
yoke=${YOKE:-$here/../build/yoke} out=out/token-classification

"$yoke" train --model_name_or_path "${MODEL:-distilbert/distilbert-base-uncased}" \
  --train_file "$here/ingredients.jsonl" --output_dir $out --overwrite_output_dir \
  --learning_rate 1e-4 --num_train_epochs 4 --validation_split_percentage 20 "$@"
echo "Fold in 80 grams of chopped walnuts." |
  "$yoke" predict --model_name_or_path $out --test_file /dev/stdin
