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
    YK_RUN(t, activation, &args);
    yk_tape_hand_grad(t, op->x, args.gated.data ? &op->x->value : &out->grad);
}

static yk_tensor *activate(yk_tape *t, yk_tensor *x, yk_activation function, bool gates,
                           yk_dtype dtype)
{
    yk_tensor *out = yk_tape_tensor(t, x->rows, gates ? x->cols / 2 : x->cols, dtype);
    activation op = {x,
                     {.out = out->value,
                      .x = x->value,
                      .rows = x->rows.count,
                      .cols = out->cols,
                      .function = function,
                      .gated = gates ? yk_matrix_from(x->value, 0, out->cols) : (yk_matrix){0}}};
    YK_RUN(t, activation, &op.args);
    x->saved = true;
    yk_tape_record(out, activate_backward, op);
    return out;
}

yk_tensor *yk_activate(yk_tape *t, yk_tensor *x, yk_activation function)
{
    return activate(t, x, function, false, x->value.dtype);
}

yk_tensor *yk_gate(yk_tape *t, yk_tensor *x, yk_activation function, yk_dtype dtype)
{
    return activate(t, x, function, true, dtype);
}

typedef struct {
    yk_tensor *residual, *x;
    yk_dropout_add_args args;
} blend;

static void blend_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const blend *op = memo;
    yk_dropout_add_args args = op->args;
    bool accumulate;
    args.x = out->grad;
    args.residual = op->x->grad;
    args.out = yk_tape_grad_of(t, op->x, &accumulate);
    YK_RUN(t, dropout_add, &args);
    if (op->residual)
        yk_tape_hand_grad(t, op->residual, &out->grad);
}

yk_tensor *yk_blend(yk_tape *t, yk_tensor *residual, yk_tensor *x, float rate, float factor,
                    yk_dtype dtype)
{
    if (!residual && rate < 0 && factor == 1 && dtype == x->value.dtype)
        return x;
    yk_tensor *out = yk_tape_tensor(t, x->rows, x->cols, dtype);
    blend op = {residual,
                x,
                {.out = out->value,
                 .x = x->value,
                 .residual = residual ? residual->value : (yk_matrix){0},
                 .rows = x->rows.count,
                 .cols = x->cols,
                 .factor = factor,
                 .dropout = yk_tape_dropout(t, rate),
                 .places = x->rows.places,
                 .positions = x->rows.positions}};
    YK_RUN(t, dropout_add, &op.args);
    yk_tape_record(out, blend_backward, op);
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

yk_tensor *yk_rotate(yk_tape *t, yk_tensor *qkv, yk_rotation rotation, yk_heads heads)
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
