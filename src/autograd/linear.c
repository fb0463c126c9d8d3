#include "autograd/linear_op.h"

static void linear_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    yk_linear_op product = *(const yk_linear_op *)memo;
    bool accumulate;
    yk_matrix x_grad = yk_tape_grad_of(t, product.source, &accumulate);
    product.layer.bias = out->bias;
    yk_linear_op_backward(t, &product, 0, out->rows, out->grad, x_grad, accumulate);
}

/* The layer's result, yet to be computed. */
static yk_tensor *record_linear(yk_tape *t, yk_linear_op product, yk_dtype dtype)
{
    yk_tensor *out = yk_tape_tensor(t, product.x->rows, yk_linear_op_width(&product), dtype);
    out->grad_dtype = t->params->dtype; /* it goes into products */
    out->bias = product.layer.bias;
    yk_tape_record(out, linear_backward, product);
    return out;
}

yk_tensor *yk_linear(yk_tape *t, yk_tensor *x, yk_affine layer)
{
    yk_linear_op product = yk_linear_op_of(t, x, layer);
    yk_tensor *out = record_linear(t, product, t->params->dtype);
    yk_linear_op_forward(t, &product, 0, x->rows, out->value, (yk_matrix){0});
    return out;
}

static void add_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const yk_residual_sum *op = memo;
    if (!op->branch->grad.data) { /* or a norm of the sum has made it */
        const yk_dropout_add_args args = yk_tape_branch_grad(t, op);
        YK_RUN(t, dropout_add, &args);
    }
    yk_tape_hand_grad(t, op->residual, &out->grad);
}

yk_tensor *yk_linear_add_scaled(yk_tape *t, yk_tensor *residual, yk_tensor *x, yk_affine layer,
                                float rate, float factor)
{
    yk_linear_op product = yk_linear_op_of(t, x, layer);
    yk_tensor *branch =
        record_linear(t, product, t->params->dtype == YK_F16 ? YK_F32 : t->params->dtype);
    yk_tensor *sum = yk_tape_tensor(t, branch->rows, branch->cols, YK_F32);
    yk_residual_sum op = {residual, branch, sum,
                          .args = yk_tape_dropout_args(t, sum, branch->value, rate, factor)};
    op.args.residual = residual->value;
    op.is_added = yk_has_matmul_add(t->params->device) && !op.args.dropout.threshold &&
                  factor == 1 && residual->value.dtype == YK_F32;
    if (op.is_added)
        yk_linear_op_forward(t, &product, 0, x->rows, sum->value, residual->value);
    else
        yk_linear_op_forward(t, &product, 0, x->rows, branch->value, (yk_matrix){0});
    yk_tape_record(sum, add_backward, op);
    t->waiting = t->status ? NULL : (const yk_residual_sum *)sum->memo;
    return sum;
}
