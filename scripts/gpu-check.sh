#!/usr/bin/env bash
# Runs every GPU test and benchmark from the bundle that `make gpu-bundle` makes, so it needs no
# compiler and no network. It goes on after a failure, and ends with a list of the outcomes.
# Arguments choose among: conformance sanitizer training ranks parity bench.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar --extract --file build/gpu-bundle.tar.gz --directory "$work" --strip-components 1 || exit
bin=$work/bin
outcomes=()

check() {
  echo "== $1"
  if "${@:2}"; then outcomes+=("passed   $1"); else outcomes+=("FAILED   $1"); fi
}

# Succeeds if the command does; else notes what is lacking.
needs() {
  "${@:2}" &>/dev/null || { outcomes+=("not run  $1") && false; }
}

quietly() {
  "$@" 2>&1 | grep -Ev '^\[ *(RUN|OK|=+) *\]'
}

as_t4() {
  YOKE_CUDA_FORCE_T4=1 "$@"
}

# The losses of a few steps of $family on random rows, with dropout on, one to a line.
losses() {
  echo "{\"model_type\": \"$family\", \"vocab_size\": 1001, ${configs[$family]}}" > "$work/config.json"
  "${wrapper[@]}" "$bin/yoke" train --config_name "$work/config.json" --logging_steps 1 \
    --train_file "$work/rows.jsonl" --output_dir "$work/out" --overwrite_output_dir \
    --save_strategy no --learning_rate 1e-3 --num_train_epochs 1 --global_batch_size 8 \
    --ddp_timeout 60 "$@" >/dev/null || return
  awk -F '[:,]' '/"loss"/ { print $2 }' "$work/out/trainer_state.json"
}

follows_the_cpu() {
  losses "${@:2}" > "$work/gpu" && cp "$work/out/model.safetensors" "$work/first" &&
    losses "${@:2}" >/dev/null 2>&1 && cmp "$work/first" "$work/out/model.safetensors" &&
    paste "$work/cpu" "$work/gpu" | awk -v bound="$1" '
      { error = ($2 - $1) / $1; if (error < 0) error = -error; if (error > worst) worst = error }
      END { print "largest relative difference:", worst; exit !(NR > 0 && worst <= bound) }'
}

run_conformance() {
  for size in "" --large; do
    check "conformance $size" quietly "$bin/conformance" cuda $size
    check "conformance $size as a T4" quietly as_t4 "$bin/conformance" cuda $size
  done
}

run_sanitizer() {
  needs "sanitizer: compute-sanitizer is not on PATH" command -v compute-sanitizer || return
  for tool in memcheck racecheck synccheck; do
    local wrapper=(compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no)
    check "$tool" quietly "${wrapper[@]}" "$bin/conformance" cuda
    check "$tool as a T4" quietly as_t4 "${wrapper[@]}" "$bin/conformance" cuda
    [[ $tool != memcheck ]] || for family in "${!configs[@]}"; do
      check "$tool of a $family step" losses --max_steps 1
    done
  done
}

run_training() {
  for family in "${!configs[@]}"; do
    losses --use_cpu > "$work/cpu"
    check "$family in fp32" follows_the_cpu 1e-5 --fp32
    check "$family in the default precision" follows_the_cpu 2e-3
    check "$family in fp16" follows_the_cpu 3e-4 --fp16
    check "$family as a T4" as_t4 follows_the_cpu 3e-4
  done
}

# NCCL accepts two ranks on one GPU only if it takes them for two hosts.
as_two_hosts() {
  local job=(WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1
    NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1)
  env "${job[@]}" RANK=1 NCCL_HOSTID=second "$@" &
  env "${job[@]}" RANK=0 NCCL_HOSTID=first "$@"
  local first=$?
  wait $! && return $first
}

on_every_gpu() {
  CUDA_VISIBLE_DEVICES=$every_gpu "$@"
}

run_ranks() {
  needs "ranks: NCCL is not found; set YOKE_NCCL_LIBRARY" grep 'by NCCL [0-9]' "$work/env" || return
  local wrapper
  for family in "${!configs[@]}"; do
    wrapper=()
    losses --use_cpu > "$work/cpu"
    wrapper=(as_two_hosts)
    for stage in 0 1 2 3; do
      check "$family in two processes on one GPU, ZeRO $stage" \
        follows_the_cpu 1e-5 --fp32 --ddp_backend nccl --zero_stage "$stage"
    done
    needs "$family on several GPUs: there is one" grep '^cuda:1,' "$work/env" || continue
    wrapper=(on_every_gpu)
    for way in --zero_stage={0..3} --device_map=auto; do
      check "$family on every GPU, $way" follows_the_cpu 1e-5 --fp32 --ddp_backend nccl "$way"
    done
  done
}

run_parity() {
  needs "parity: $python lacks pytest or transformers" "$python" -c 'import pytest, transformers' ||
    return
  local offline=() tests=(tests/python/test_{parity,invariance,generate,families,sft}.py)
  tests+=(tests/python/test_{checkpoints,schedules}.py)
  needs "parity of LoRA: $python lacks peft" "$python" -c 'import peft' &&
    tests+=(tests/python/test_lora.py)
  needs "parity of the tasks: $python lacks a library of metrics" \
    "$python" -c 'import rouge_score, seqeval, sklearn' && tests+=(tests/python/test_tasks.py)
  needs "parity of the package: $python lacks datasets, peft or cloudpickle" \
    "$python" -c 'import cloudpickle, datasets, peft' &&
    tests+=(tests/python/test_python_trainer.py)
  ln -s ../lib/libyoke.so{,.0} ../lib/libyoke_cuda.so "$bin"
  "$bin/yoke" tokenize --model_name_or_path openai-community/gpt2 --train_file README.md \
    &>/dev/null && tests+=(tests/python/test_real_models.py) || offline=(-k 'not real')
  YOKE_BUILD=$bin check "parity ${offline[*]}" "$python" -m pytest --quiet -m "" "${offline[@]}" \
    --deselect tests/python/test_checkpoints.py::test_a_gpu_run_resumes_there_and_on_the_cpu \
    "${tests[@]}"
}

run_bench() {
  needs "bench: $python lacks transformers" "$python" -c 'import accelerate, transformers' || return
  check "bench" "$python" bench/compare.py --yoke "$bin/yoke"
}

pytorchs_nccl=$("$python" -c 'import glob, nvidia
print(glob.glob(nvidia.__path__[0] + "/*/lib/libnccl.so.2")[0])' 2>/dev/null) &&
  export YOKE_NCCL_LIBRARY=${YOKE_NCCL_LIBRARY:-$pytorchs_nccl}
"$bin/yoke" env | tee "$work/env"
grep -q '^cuda:0,' "$work/env" || { echo "error: there is no usable GPU to check" >&2 && exit 1; }
every_gpu=${CUDA_VISIBLE_DEVICES:-$(sed -n 's/^cuda:\([0-9]*\),.*/\1/p' "$work/env" | paste -sd ,)}
export CUDA_VISIBLE_DEVICES=${every_gpu%%,*}
wrapper=()
sizes='"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 256'
declare -A configs=(
  [gpt2]='"n_embd": 128, "n_head": 2, "n_layer": 2'
  [bert]=$sizes
  [mistral]=$sizes', "num_key_value_heads": 1, "sliding_window": 100'
  [t5]='"d_model": 128, "num_heads": 2, "num_layers": 2, "d_ff": 256, "decoder_start_token_id": 0'
)
awk 'BEGIN { for (row = 0; row < 40; row++) {
  ids = "[1"
  for (n = 300 * rand() ^ 2; n > 0; n--) ids = ids ", " int(1001 * rand() ^ 3)
  print "{\"input_ids\": " ids "], \"labels\": " ids "]}" } }' > "$work/rows.jsonl"

(($#)) || set -- conformance training ranks parity bench sanitizer
for part in "$@"; do "run_$part"; done
printf '%s\n' "== outcomes" "${outcomes[@]}"
[[ ${outcomes[*]} != *FAILED* ]]
