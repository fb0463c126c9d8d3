#!/usr/bin/env bash
# Checks a real GPU from the bundle that `make gpu-bundle` makes, so it needs no compiler and no
# network. It goes on after a failure, and ends with a list of the outcomes.
#
# With no arguments it ends within ten minutes, and the most telling checks come first.
# Otherwise it runs the parts that are named, or `all` of them, for as long as they take.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
quick_parts=(self_test conformance training qlora real_model speed ranks plain_bench)
all_parts=(self_test conformance training qlora real_model ranks large sharding parity bench
  sanitizer)
known=$(printf '%s\n' "${quick_parts[@]}" "${all_parts[@]}" all | sort -u | paste -sd ' ')
for part in "$@"; do
  [[ " $known " == *" $part "* ]] || { echo "error: there is no part $part; try $known" >&2 && exit 2; }
done
# In seconds. A check that hangs must not take all the time from those after it.
if (($#)); then deadline=86400 longest_check=3600; else deadline=570 longest_check=120; fi

python=${PYTHON:-python3}
work=$(mktemp -d)
bin=$work/bin
outcomes=()
job=

finish() {
  [[ ! $job ]] || kill -KILL -- "-$job"
  printf '%s\n' "== outcomes" "${outcomes[@]}"
  rm -rf "$work"
}
trap finish EXIT
tar --extract --file build/gpu-bundle.tar.gz --directory "$work" --strip-components 1 || exit

# check NAME COMMAND... notes its outcome.
check() {
  local start=$SECONDS left=$((deadline - SECONDS)) outcome=FAILED
  ((left > 0)) || { outcomes+=("not run  $1: no time was left") && return; }
  echo "== $1"
  set -m # a process group of its own, so that all of it can be stopped
  TMPDIR=$work "${@:2}" </dev/null &
  set +m
  job=$!
  if timeout --foreground $((left < longest_check ? left : longest_check)) \
    tail --pid "$job" --sleep-interval 0.1 --follow /dev/null; then
    wait "$job" && outcome=passed
  else
    kill -KILL -- "-$job"
    wait "$job" 2>/dev/null
    if ((left < longest_check)); then outcome="cut off"; else outcome=TIMEOUT; fi
  fi
  job=
  outcomes+=("$(printf '%-8s %s (%d s)' "$outcome" "$1" $((SECONDS - start)))")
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

# The losses of a few steps of $family with dropout on, one to a line.
losses() {
  local run=(--model_name_or_path "$family" --train_file examples/recipes.txt --block_size 48
    --global_batch_size 32 --dataloader_drop_last --max_steps 3 --learning_rate 2e-4)
  if [[ -v configs[$family] ]]; then
    echo "{\"model_type\": \"$family\", \"vocab_size\": 1001, ${configs[$family]}}" > "$work/config.json"
    run=(--config_name "$work/config.json" --train_file "$work/rows.jsonl" --global_batch_size 8
      --num_train_epochs 1 --learning_rate 1e-3)
  fi
  "${wrapper[@]}" "$bin/yoke" train "${run[@]}" "${lora[@]}" --logging_steps 1 --save_strategy no \
    --output_dir "$work/out" --overwrite_output_dir --ddp_timeout 60 "$@" >/dev/null || return
  awk -F '[:,]' '/"loss"/ { print $2 }' "$work/out/trainer_state.json"
}

cpu_losses() {
  local wrapper=() known=$work/cpu-${family##*/}${lora:+-$width}
  [[ -s $known ]] || losses --use_cpu > "$known" 2>/dev/null
  cat "$known"
}

# follows_the_cpu BOUND FLAG... also wants the same bytes from a second run, and no kernel that
# the self-test has replaced.
follows_the_cpu() {
  losses "${@:2}" > "$work/gpu" 2> "$work/log" || { cat "$work/log" && return 1; }
  grep -E '^(self-test|warning)' "$work/log"
  ! grep -q 'on plainer kernels' "$work/log" && cp "$work"/out/*model.safetensors "$work/first" &&
    losses "${@:2}" &>/dev/null && cmp "$work/first" "$work"/out/*model.safetensors &&
    cpu_losses | paste - "$work/gpu" | awk -v bound="$1" '
      { error = ($2 - $1) / $1; if (error < 0) error = -error; if (error > worst) worst = error }
      NF != 2 { is_short = 1 }
      END { print "largest relative difference:", worst; exit !(NR > 0 && !is_short && worst <= bound) }'
}

run_self_test() {
  check "self-test" on_every_gpu "$bin/yoke" env --check
  check "self-test as a T4" as_t4 "$bin/yoke" env --check
}

run_conformance() {
  check "conformance${1:+ $1}" quietly "$bin/conformance" cuda "$@"
  check "conformance${1:+ $1} as a T4" quietly as_t4 "$bin/conformance" cuda "$@"
}

run_large() {
  run_conformance --large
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
    check "$family in fp32" follows_the_cpu 1e-5 --fp32
    check "$family in the default precision" follows_the_cpu 2e-3
    check "$family in fp16" follows_the_cpu 3e-4 --fp16
    check "$family as a T4" as_t4 follows_the_cpu 3e-4
  done
}

# An adapter needs a base in files, so a random model is saved first.
run_qlora() {
  family=mistral
  losses --use_cpu --max_steps 1 &>/dev/null && mv "$work/out" "$work/base"
  local width
  for width in 4 8; do
    local lora=(--model_name_or_path "$work/base" --use_peft --lora_target_modules all-linear
      "--load_in_${width}bit" --use_bnb_nested_quant=$((width == 4)))
    check "LoRA on $width bits in the default precision" follows_the_cpu 2e-3
    check "LoRA on $width bits as a T4" as_t4 follows_the_cpu 3e-4
  done
}

has_model() {
  timeout 60 "$bin/yoke" tokenize --model_name_or_path "$1" --train_file examples/recipes.txt
}

run_real_model() {
  family=distilbert/distilgpt2
  needs "$family: it is not cached, and the Hub is out of reach" has_model "$family" || return
  check "$family in the default precision" follows_the_cpu 5e-3
  check "$family as a T4" as_t4 follows_the_cpu 1e-3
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

# check_ranks STAGE... trains $family over NCCL with each of those ZeRO stages.
check_ranks() {
  needs "ranks: NCCL is not found; set YOKE_NCCL_LIBRARY" grep 'by NCCL [0-9]' "$work/env" || return
  local wrapper=(as_two_hosts)
  for stage in "$@"; do
    check "$family in two processes on one GPU, ZeRO $stage" \
      follows_the_cpu 1e-5 --fp32 --ddp_backend nccl --zero_stage "$stage"
  done
  needs "$family on several GPUs: there is one" grep '^cuda:1,' "$work/env" || return
  wrapper=(on_every_gpu)
  for way in "${@/#/--zero_stage=}" --device_map=auto; do
    check "$family on every GPU, $way" follows_the_cpu 1e-5 --fp32 --ddp_backend nccl "$way"
  done
  check "$family on every GPU, with gradients in bf16" follows_the_cpu 2e-3 --ddp_comm_hook bf16
}

run_ranks() {
  family=gpt2
  check_ranks 0 3
}

run_sharding() {
  for family in "${!configs[@]}"; do check_ranks 0 1 2 3; done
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
  has_model openai-community/gpt2 &>/dev/null && tests+=(tests/python/test_real_models.py) ||
    offline=(-k 'not real')
  YOKE_BUILD=$bin check "parity ${offline[*]}" "$python" -m pytest --quiet -m "" "${offline[@]}" \
    --deselect tests/python/test_checkpoints.py::test_a_gpu_run_resumes_there_and_on_the_cpu \
    "${tests[@]}"
}

# compare NAME [ARGUMENT...] runs the benchmark.
compare() {
  needs "$1: $python lacks transformers or accelerate" "$python" -c 'import importlib.util as u
assert u.find_spec("transformers") and u.find_spec("accelerate")' || return
  check "$1" "$python" bench/compare.py --yoke "$bin/yoke" --runs 1 "${@:2}"
}

workloads=(gpt2-dense llama-dense t5-seq2seq gpt2-lines xlmr-mlm)

run_speed() {
  for workload in "${workloads[@]}"; do compare "speed of $workload" "$workload" --alone; done
}

run_plain_bench() {
  for workload in "${workloads[@]}"; do compare "$workload beside Trainer" "$workload" --plain; done
}

run_bench() {
  needs "the benchmark: $python lacks peft" "$python" -c 'import peft' || return
  compare "every workload beside each of Trainer's settings"
}

pytorchs_nccl=$("$python" -c 'import glob, nvidia
print(glob.glob(nvidia.__path__[0] + "/*/lib/libnccl.so.2")[0])' 2>/dev/null) &&
  export YOKE_NCCL_LIBRARY=${YOKE_NCCL_LIBRARY:-$pytorchs_nccl}
timeout 60 "$bin/yoke" env | tee "$work/env"
grep -q '^cuda:0,' "$work/env" || { echo "error: there is no usable GPU to check" >&2 && exit 1; }
every_gpu=${CUDA_VISIBLE_DEVICES:-$(sed -n 's/^cuda:\([0-9]*\),.*/\1/p' "$work/env" | paste -sd ,)}
export CUDA_VISIBLE_DEVICES=${every_gpu%%,*}
wrapper=()
lora=()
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

(($#)) || set -- "${quick_parts[@]}"
[[ " $* " != *" all "* ]] || set -- "${all_parts[@]}"
for part in "$@"; do "run_$part"; done
[[ ! ${outcomes[*]} =~ FAILED|TIMEOUT ]]
