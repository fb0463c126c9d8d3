/* Linear layers, alone and with a residual sum. The precision of their results is decided here. */
#include "autograd/elementwise.h"
#include "autograd/linear_op.h"
#include "autograd/norm.h"

static void linear_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    yk_linear_op op = *(const yk_linear_op *)memo;
    bool accumulate;
    yk_matrix x_grad = yk_tape_grad_of(t, op.source, &accumulate);
    op.layer.bias = out->bias; /* NULL if a later op's kernel has summed its gradient */
    yk_linear_op_backward(t, &op, 0, out->rows, out->grad, x_grad, accumulate);
}

/* The layer's result, yet to be computed. */
static yk_tensor *record_linear(yk_tape *t, yk_linear_op op, yk_dtype dtype)
{
    yk_tensor *out = yk_tape_tensor(t, op.x->rows, yk_linear_op_width(&op), dtype);
    out->grad_dtype = t->params->dtype; /* the gradient is an operand of matmuls */
    out->bias = op.layer.bias;
    yk_tape_record(out, yk_linear_op_needs_grad(&op), linear_backward, op);
    return out;
}

static yk_tensor *linear_as(yk_tape *t, yk_tensor *x, yk_affine layer, yk_dtype dtype)
{
    yk_linear_op op = yk_linear_op_of(t, x, layer);
    yk_tensor *out = record_linear(t, op, dtype);
    yk_linear_op_forward(t, &op, 0, x->rows, out->value, (yk_matrix){0});
    return out;
}

yk_tensor *yk_linear(yk_tape *t, yk_tensor *x, yk_affine layer)
{
    return linear_as(t, x, layer, t->params->dtype);
}

static void add_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const yk_residual_sum *op = memo;
    /* A norm that was fused with the sum has computed the branch's gradient already. */
    if (op->branch->needs_grad && !op->branch->grad.data) {
        const yk_dropout_add_args args = yk_tape_branch_grad(t, op);
        YK_RUN(t, dropout_add, &args);
    }
    yk_tape_move_grad(t, op->residual, &out->grad);
}

/* A branch of the residual stream can exceed fp16's range. bf16 has the range of fp32. */
static yk_dtype branch_dtype(const yk_tape *t)
{
    return t->params->dtype == YK_F16 ? YK_F32 : t->params->dtype;
}

/* The sum, whose kernel is yet to run. */
static yk_residual_sum begin_sum(yk_tape *t, yk_tensor *residual, yk_tensor *branch, float rate,
                                 float factor)
{
    yk_tensor *sum = yk_tape_tensor(t, branch->rows, branch->cols, YK_F32);
    yk_residual_sum op = {.residual = residual,
                          .branch = branch,
                          .sum = sum,
                          .args = yk_tape_dropout_args(t, sum, branch->value, rate, factor)};
    op.args.residual = residual->value;
    return op;
}

static yk_tensor *defer_sum(yk_tape *t, yk_residual_sum op)
{
    yk_tape_record(op.sum, op.residual->needs_grad || op.branch->needs_grad, add_backward, op);
    t->deferred_sum = t->status ? NULL : (const yk_residual_sum *)op.sum->memo;
    return op.sum;
}

yk_tensor *yk_add(yk_tape *t, yk_tensor *residual, yk_tensor *branch, float rate, float factor)
{
    return defer_sum(t, begin_sum(t, residual, branch, rate, factor));
}

/* residual + factor * dropout(layer(x)). */
static yk_tensor *linear_add(yk_tape *t, yk_tensor *residual, yk_tensor *x, yk_affine layer,
                             float rate, float factor)
{
    yk_linear_op linear = yk_linear_op_of(t, x, layer);
    yk_tensor *branch = record_linear(t, linear, branch_dtype(t));
    yk_residual_sum op = begin_sum(t, residual, branch, rate, factor);
    op.is_added = yk_has_matmul_add(t->params->device) && !op.args.dropout.threshold &&
                  factor == 1 && residual->value.dtype == YK_F32;
    if (op.is_added)
        yk_linear_op_forward(t, &linear, 0, x->rows, op.sum->value, residual->value);
    else
        yk_linear_op_forward(t, &linear, 0, x->rows, branch->value, (yk_matrix){0});
    return defer_sum(t, op);
}

yk_tensor *yk_linear_add(yk_tape *t, yk_tensor *residual, yk_tensor *x, yk_affine layer, float rate)
{
    return linear_add(t, residual, x, layer, rate, 1);
}

yk_tensor *yk_attention_out_add(yk_tape *t, yk_tensor *residual, yk_tensor *x, yk_affine layer,
                                float rate)
{
    x = yk_narrow(t, x);
    return linear_add(t, yk_narrow(t, residual), x, layer, rate, 1);
}

yk_tensor *yk_branch_add(yk_tape *t, yk_tensor *residual, yk_branch branch, float rate)
{
    return branch.out.weight ? linear_add(t, residual, branch.x, branch.out, rate, branch.factor)
                             : yk_add(t, residual, branch.x, rate, branch.factor);
}

/* The norm of factor * x is that of x, with eps / factor^2. */
yk_branch yk_branch_norm(yk_tape *t, yk_branch branch, const yk_param *gain, float eps)
{
    yk_tensor *x = branch.x;
    if (branch.out.weight)
        x = linear_as(t, x, branch.out, branch_dtype(t));
    eps /= branch.factor * branch.factor;
    return (yk_branch){.x = yk_rmsnorm_as(t, x, gain, eps, branch_dtype(t)), .factor = 1};
}

yk_branch yk_mlp_branch(yk_tape *t, yk_tensor *x, yk_affine up, yk_affine down, yk_mlp mlp)
{
    /* The factor would multiply a bias too. */
    bool needs_headroom = mlp.has_outliers && t->params->dtype == YK_F16 && !down.bias;
    float headroom = needs_headroom ? YK_FP16_HEADROOM : 1;
    yk_tensor *inner = yk_activate_with_dropout(t, yk_linear(t, x, up), mlp.activation, mlp.gated,
                                                mlp.dropout, 1 / headroom);
    return (yk_branch){.x = inner, .out = down, .factor = headroom};
}

yk_branch yk_stream_gate_branch(yk_tape *t, yk_tensor *x, yk_affine gate, yk_activation function,
                                yk_tensor *other, yk_affine out)
{
    const float headroom = t->params->dtype == YK_F16 ? YK_FP16_HEADROOM : 1;
    yk_tensor *h = yk_apply_scaled_dropout(t, x, YK_NO_DROPOUT, 1 / headroom);
    h = yk_scale(t, linear_as(t, h, gate, branch_dtype(t)), headroom);
    h = yk_apply_scaled_dropout(t, yk_gate_by(t, h, function, other), YK_NO_DROPOUT, 1 / headroom);
    return (yk_branch){.x = h, .out = out, .factor = headroom};
}

yk_tensor *yk_mlp_add(yk_tape *t, yk_tensor *residual, yk_tensor *x, yk_affine up, yk_affine down,
                      yk_mlp mlp)
{
    return yk_branch_add(t, residual, yk_mlp_branch(t, x, up, down, mlp), mlp.dropout);
}
