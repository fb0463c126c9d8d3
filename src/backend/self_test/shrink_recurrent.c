/* The cases of the recurrent kernels: a long row, a short one, and one of a single token. */
#include <string.h>

#include "backend/self_test/shrink.h"
#include "base/memory.h"

enum { RECURRENT_ROWS = 3 };

/* The long row spans chunks if the real ones do. */
static void shrink_recurrence(yk_case *c, yk_recurrence *args)
{
    const int32_t length = args->max_count == 1 ? 1 : args->max_count <= 64 ? 27 : 139;
    yk_case_number(c, "tokens", length);
    const int32_t short_length = YK_MIN(length, 5);
    const yk_recurrent_row rows[RECURRENT_ROWS] = {
        {.start = 0, .count = short_length, .slot = 1},
        {.start = short_length, .count = 1, .slot = 2, .continues = args->states.data != NULL},
        {.start = short_length + 1, .count = length, .slot = 0}};
    void *own_rows = yk_case_bytes(c, &args->rows, sizeof rows);
    if (own_rows)
        memcpy(own_rows, rows, sizeof rows);
    args->row_count = (int32_t)yk_case_size(c, args->row_count, RECURRENT_ROWS);
    args->tokens = short_length + 1 + length;
    args->max_count = length;
    yk_case_flag(c, "states", args->states.data);
}

static void shrink_conv(yk_case *c, yk_causal_conv_args *args)
{
    args->cols = yk_case_width(c, args->cols, 72);
    yk_case_number(c, "taps", args->taps);
    YK_FLAG(silu);
    yk_case_flag(c, "gates", args->in_gate.data);
    shrink_recurrence(c, &args->over);
    YK_MATRIX(over.states, RECURRENT_ROWS, (args->taps - 1) * args->cols);
    YK_MATRIX(x, args->over.tokens, args->cols);
    YK_MATRIX(in_gate, args->over.tokens, args->cols);
    YK_MATRIX(out_gate, args->over.tokens, args->cols);
    YK_FLOATS(weight, args->cols * args->taps);
    YK_FLOATS(bias, args->cols);
}

void yk_shrink_causal_conv(yk_case *c, yk_causal_conv_args *args)
{
    shrink_conv(c, args);
    YK_MATRIX(out, args->over.tokens, args->cols);
}

void yk_shrink_causal_conv_backward(yk_case *c, yk_causal_conv_backward_args *args)
{
    shrink_conv(c, &args->forward);
    const int64_t tokens = args->forward.over.tokens, cols = args->forward.cols;
    YK_MATRIX(out_grad, tokens, cols);
    YK_MATRIX(x_grad, tokens, cols);
    YK_MATRIX(in_gate_grad, tokens, cols);
    YK_MATRIX(out_gate_grad, tokens, cols);
    YK_FLOATS(weight_grad, cols * args->forward.taps);
    YK_FLOATS(bias_grad, cols);
}

/* Tensor cores round the operands of several products in a row. */
static yk_tolerance delta_tolerance(const yk_delta_rule_args *args)
{
    const float rounding = args->q.dtype == YK_BF16 ? yk_rounding_of(YK_BF16) : 0;
    return (yk_tolerance){.of_largest = YK_FP32_NOISE + 4 * rounding};
}

/* Two heads of the real size, which decay slowly enough to remember earlier chunks. */
static void shrink_delta(yk_case *c, yk_delta_rule_args *args, bool backward)
{
    enum { HEADS = 2, MOST_VALUE_DIM = 128 };
    args->key_heads = yk_case_flag(c, "grouped heads", args->heads > args->key_heads) ? 1 : HEADS;
    args->heads = (int32_t)yk_case_size(c, args->heads, HEADS);
    if (args->value_dim > MOST_VALUE_DIM)
        args->value_dim = MOST_VALUE_DIM + args->value_dim % 8;
    yk_case_number(c, "key_dim", args->key_dim);
    yk_case_number(c, "value_dim", args->value_dim);
    shrink_recurrence(c, &args->over);
    const int64_t tokens = args->over.tokens, values = (int64_t)HEADS * args->value_dim;
    YK_MATRIX(over.states, RECURRENT_ROWS, args->key_dim * values)->tolerance =
        delta_tolerance(args);
    YK_MATRIX(q, tokens, (int64_t)args->key_heads * args->key_dim);
    YK_MATRIX(k, tokens, (int64_t)args->key_heads * args->key_dim);
    YK_MATRIX(v, tokens, values);
    YK_MATRIX(gates, tokens, (int64_t)2 * HEADS);
    yk_case_fill(c, YK_FLOATS(log_rates, HEADS), -5, -3);
    YK_FLOATS(step_biases, HEADS);
    if (c->memory) {
        const size_t own = c->device->backend->delta_rule_scratch_size(c->device, args, backward);
        const size_t cpus = c->cpu->backend->delta_rule_scratch_size(c->cpu, args, backward);
        yk_case_scratch(c, &args->scratch, YK_MAX(own, cpus));
    }
}

void yk_shrink_delta_rule(yk_case *c, yk_delta_rule_args *args)
{
    shrink_delta(c, args, false);
    YK_MATRIX(out, args->over.tokens, (int64_t)args->heads * args->value_dim)->tolerance =
        delta_tolerance(args);
}

void yk_shrink_delta_rule_backward(yk_case *c, yk_delta_rule_backward_args *args)
{
    shrink_delta(c, &args->forward, true);
    const yk_delta_rule_args *forward = &args->forward;
    const yk_tolerance tolerance = delta_tolerance(forward);
    const int64_t tokens = forward->over.tokens, heads = forward->heads;
    const int64_t keys = (int64_t)forward->key_heads * forward->key_dim;
    YK_MATRIX(out_grad, tokens, heads * forward->value_dim);
    YK_MATRIX(q_grad, tokens, keys)->tolerance = tolerance;
    YK_MATRIX(k_grad, tokens, keys)->tolerance = tolerance;
    YK_MATRIX(v_grad, tokens, heads * forward->value_dim)->tolerance = tolerance;
    YK_MATRIX(gates_grad, tokens, 2 * heads)->tolerance = tolerance;
    YK_MATRIX(log_rate_grads, tokens, heads)->tolerance = tolerance;
}
