/* Elementwise ops. Their backward passes work in place where they can. */
#include "autograd/elementwise.h"

typedef struct {
    yk_tensor *x;
    yk_activation_args args;
} activation_memo;

static void activate_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const activation_memo *op = memo;
    yk_activation_args args = op->args;
    args.out_grad = out->grad;
    args.out = args.gated.data ? args.x : out->grad;
    args.gated_grad = args.gated;
    float *bias_grad = args.gated.data ? NULL : yk_claim_bias_grad(t, op->x);
    if (bias_grad)
        YK_RUN_FUSED(t, activation_sum,
                     &(yk_activation_sum_args){.activation = args, .sums = bias_grad});
    else
        YK_RUN(t, activation, &args);
    yk_tape_move_grad(t, op->x, args.gated.data ? &op->x->value : &out->grad);
}

yk_tensor *yk_activate_with_dropout(yk_tape *t, yk_tensor *x, yk_activation function, bool gated,
                                    float rate, float factor)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, gated ? x->cols / 2 : x->cols, x->value.dtype);
    activation_memo op = {
        .x = x,
        .args = {.out = out->value,
                 .x = x->value,
                 .rows = x->rows.count,
                 .cols = out->cols,
                 .function = function,
                 .gated = gated ? yk_matrix_from(x->value, 0, out->cols) : (yk_matrix){0},
                 .factor = factor,
                 .dropout = yk_tape_dropout(t, rate),
                 .places = x->rows.places,
                 .positions = x->rows.positions}};
    YK_RUN(t, activation, &op.args);
    yk_tape_record(out, x->needs_grad, activate_backward, op);
    yk_tape_save(out, x);
    return out;
}

yk_tensor *yk_activate(yk_tape *t, yk_tensor *x, yk_activation function)
{
    return yk_activate_with_dropout(t, x, function, false, YK_NO_DROPOUT, 1);
}

yk_tensor *yk_gate(yk_tape *t, yk_tensor *x, yk_activation function)
{
    return yk_activate_with_dropout(t, x, function, true, YK_NO_DROPOUT, 1);
}

typedef struct {
    yk_tensor *x, *other;
    yk_activation_args args;
} gate_memo;

static void gate_by_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const gate_memo *op = memo;
    yk_activation_args args = op->args;
    args.out_grad = out->grad;
    args.out = args.x;
    args.gated_grad = args.gated;
    YK_RUN(t, activation, &args);
    yk_tape_move_grad(t, op->x, &op->x->value);
    yk_tape_move_grad(t, op->other, &op->other->value);
}

yk_tensor *yk_gate_by(yk_tape *t, yk_tensor *x, yk_activation function, yk_tensor *other)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, x->cols, x->value.dtype);
    const gate_memo op = {.x = x,
                          .other = other,
                          .args = {.out = out->value,
                                   .x = x->value,
                                   .rows = x->rows.count,
                                   .cols = x->cols,
                                   .function = function,
                                   .gated = other->value,
                                   .factor = 1}};
    YK_RUN(t, activation, &op.args);
    yk_tape_record(out, x->needs_grad || other->needs_grad, gate_by_backward, op);
    yk_tape_save(out, x);
    yk_tape_save(out, other);
    return out;
}

typedef struct {
    yk_tensor *x;
    yk_dropout_add_args args;
} dropout_memo;

static void dropout_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const dropout_memo *op = memo;
    yk_dropout_add_args args = op->args;
    bool accumulate;
    args.x = out->grad;
    args.residual = op->x->grad;
    args.out = yk_tape_grad_of(t, op->x, &accumulate);
    YK_RUN(t, dropout_add, &args);
}

yk_tensor *yk_apply_scaled_dropout(yk_tape *t, yk_tensor *x, float rate, float factor)
{
    if (rate < 0 && factor == 1 && x->value.dtype == t->params->dtype)
        return x;
    yk_tensor *out = yk_tape_tensor(t, x->rows, x->cols, t->params->dtype);
    dropout_memo op = {.x = x, .args = yk_tape_dropout_args(t, out, x->value, rate, factor)};
    YK_RUN(t, dropout_add, &op.args);
    yk_tape_record(out, x->needs_grad, dropout_backward, op);
    return out;
}

static void dropout_in_place_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const dropout_memo *op = memo;
    yk_dropout_add_args args = op->args;
    args.x = out->grad;
    args.out = out->grad;
    if (args.dropout.threshold || args.factor != 1)
        YK_RUN(t, dropout_add, &args);
    yk_tape_move_grad(t, op->x, &out->grad);
}

static yk_tensor *in_place(yk_tape *t, yk_tensor *x, float rate, float factor)
{
    yk_tensor *out = yk_tape_in_place(t, x);
    dropout_memo op = {.x = x, .args = yk_tape_dropout_args(t, out, out->value, rate, factor)};
    if (op.args.dropout.threshold || factor != 1)
        YK_RUN(t, dropout_add, &op.args);
    yk_tape_record(out, x->needs_grad, dropout_in_place_backward, op);
    return out;
}

yk_tensor *yk_dropout_in_place(yk_tape *t, yk_tensor *x, float rate)
{
    return in_place(t, x, rate, 1);
}

yk_tensor *yk_scale(yk_tape *t, yk_tensor *x, float factor)
{
    return factor == 1 ? x : in_place(t, x, YK_NO_DROPOUT, factor);
}

typedef struct {
    yk_tensor *x;
    const yk_param *factor;
} scale_memo;

static void multiply(yk_tape *t, const scale_memo *op, yk_matrix matrix)
{
    const yk_copy_args args = {.out = matrix,
                               .x = matrix,
                               .rows = op->x->rows.count,
                               .cols = op->x->cols,
                               .factor = yk_master(t, op->factor).data};
    YK_RUN(t, copy, &args);
}

static void scale_by_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const scale_memo *op = memo;
    multiply(t, op, out->grad);
    yk_tape_move_grad(t, op->x, &out->grad);
}

yk_tensor *yk_scale_by(yk_tape *t, yk_tensor *x, const yk_param *factor)
{
    yk_tensor *out = yk_tape_in_place(t, x);
    const scale_memo op = {.x = x, .factor = factor};
    multiply(t, &op, out->value);
    yk_tape_record(out, x->needs_grad, scale_by_backward, op);
    return out;
}

typedef struct {
    yk_tensor *qkv;
    yk_rotate_args args;
} rotation_memo;

static void rotate_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const rotation_memo *op = memo;
    yk_rotate_args args = op->args;
    args.x = out->grad;
    args.backward = true;
    YK_RUN(t, rotate, &args);
    yk_tape_move_grad(t, op->qkv, &out->grad);
}

yk_tensor *yk_rotate(yk_tape *t, yk_tensor *qkv, yk_rotation rotation, yk_attention_shape heads)
{
    yk_tensor *out = yk_tape_in_place(t, qkv);
    rotation_memo op = {.qkv = qkv,
                        .args = {.x = out->value,
                                 .positions = out->rows.positions,
                                 .frequencies = yk_master(t, rotation.frequencies).data,
                                 .rows = out->rows.count,
                                 .heads = heads.heads + heads.kv_heads,
                                 .head_dim = heads.head_dim,
                                 .pairs = rotation.pairs,
                                 .scale = rotation.scale,
                                 .lengths = rotation.short_length ? out->rows.lengths : NULL,
                                 .short_length = rotation.short_length,
                                 .growing_heads = rotation.growth_period ? heads.heads : 0,
                                 .growth_period = rotation.growth_period,
                                 .growth = rotation.growth}};
    YK_RUN(t, rotate, &op.args);
    yk_tape_record(out, qkv->needs_grad, rotate_backward, op);
    return out;
}
