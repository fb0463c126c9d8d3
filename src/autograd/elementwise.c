/* Ops that treat each element alone. Their backward passes work in place where they can. */
#include "autograd/ops.h"

typedef struct {
    yk_tensor *x;
    yk_activation_args args;
} activation;

static void activate_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const activation *op = memo;
    yk_activation_args args = op->args;
    args.out_grad = out->grad;
    args.out = args.gated.data ? args.x : out->grad;
    args.gated_grad = args.gated;
    float *bias_grad = args.gated.data ? NULL : yk_take_bias_grad(t, op->x);
    if (bias_grad)
        YK_RUN_FUSED(t, activation_sum, &(yk_activation_sum_args){args, bias_grad});
    else
        YK_RUN(t, activation, &args);
    yk_tape_hand_grad(t, op->x, args.gated.data ? &op->x->value : &out->grad);
}

yk_tensor *yk_activate_with_dropout(yk_tape *t, yk_tensor *x, yk_activation function, bool gated,
                                    float rate, float factor)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, gated ? x->cols / 2 : x->cols, x->value.dtype);
    activation op = {x,
                     {.out = out->value,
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
    x->saved = true;
    yk_tape_record(out, activate_backward, op);
    return out;
}

typedef struct {
    yk_tensor *x;
    yk_dropout_add_args args;
} dropping;

static void dropped_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const dropping *op = memo;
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
    dropping op = {x, yk_tape_dropout_args(t, out, x->value, rate, factor)};
    YK_RUN(t, dropout_add, &op.args);
    yk_tape_record(out, dropped_backward, op);
    return out;
}

static void drop_in_place_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const dropping *op = memo;
    yk_dropout_add_args args = op->args;
    args.out = args.x = out->grad;
    if (args.dropout.threshold)
        YK_RUN(t, dropout_add, &args);
    yk_tape_hand_grad(t, op->x, &out->grad);
}

yk_tensor *yk_dropout_in_place(yk_tape *t, yk_tensor *x, float rate)
{
    yk_tensor *out = yk_tape_take_over(t, x);
    dropping op = {x, yk_tape_dropout_args(t, out, out->value, rate, 1)};
    if (op.args.dropout.threshold)
        YK_RUN(t, dropout_add, &op.args);
    yk_tape_record(out, drop_in_place_backward, op);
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
    yk_tape_hand_grad(t, op->qkv, &out->grad);
}

yk_tensor *yk_rotate(yk_tape *t, yk_tensor *qkv, yk_rotation rotation, yk_attention_shape heads)
{
    yk_tensor *out = yk_tape_take_over(t, qkv);
    rotation_memo op = {qkv,
                        {out->value, out->rows.positions, yk_master(t, rotation.frequencies).data,
                         out->rows.count, heads.heads + heads.kv_heads, heads.head_dim,
                         rotation.scale, false}};
    YK_RUN(t, rotate, &op.args);
    yk_tape_record(out, rotate_backward, op);
    return out;
}
