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
    if (args.dropout.threshold)
        YK_RUN(t, dropout_add, &args);
    yk_tape_move_grad(t, op->x, &out->grad);
}

yk_tensor *yk_dropout_in_place(yk_tape *t, yk_tensor *x, float rate)
{
    yk_tensor *out = yk_tape_in_place(t, x);
    dropout_memo op = {.x = x, .args = yk_tape_dropout_args(t, out, out->value, rate, 1)};
    if (op.args.dropout.threshold)
        YK_RUN(t, dropout_add, &op.args);
    yk_tape_record(out, x->needs_grad, dropout_in_place_backward, op);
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
                                 .scale = rotation.scale}};
    YK_RUN(t, rotate, &op.args);
    yk_tape_record(out, qkv->needs_grad, rotate_backward, op);
    return out;
}
