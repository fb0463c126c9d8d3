#include "autograd/partial_linear.h"

#include "autograd/linear_op.h"

/* A parameter that stands for the first rows of another, in the same memory. */
static yk_param first_rows(const yk_param *weight, int64_t rows)
{
    yk_param view = *weight;
    view.rows = rows;
    view.padded_rows = rows;
    while (view.adapter_count > 0 && view.adapters[view.adapter_count - 1].first_output >= rows)
        view.adapter_count--;
    for (int64_t end = weight->rows; view.part_count > 0 && end > rows; view.part_count--)
        end -= view.parts[view.part_count - 1].rows;
    return view;
}

static void partial_linear_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    yk_linear_op op = *(const yk_linear_op *)memo;
    const yk_param view = first_rows(op.layer.weight, out->cols);
    if (yk_is_trained(&view))
        yk_grad(t, op.layer.weight); /* clears a stale gradient, of which the view has only part */
    op.layer.weight = &view;
    bool accumulate;
    const yk_matrix x_grad = yk_tape_grad_of(t, op.source, &accumulate);
    yk_linear_op_backward(t, &op, 0, out->rows, out->grad, x_grad, accumulate);
}

yk_tensor *yk_partial_linear(yk_tape *t, yk_tensor *x, yk_affine layer, int64_t outputs)
{
    const yk_param view = first_rows(layer.weight, outputs);
    yk_linear_op op = yk_linear_op_of(t, x, (yk_affine){.weight = &view, .bias = layer.bias});
    yk_tensor *out = yk_tape_tensor(t, x->rows, outputs, t->params->dtype);
    yk_linear_op_forward(t, &op, 0, x->rows, out->value, (yk_matrix){0});
    const bool needs_grad = yk_linear_op_needs_grad(&op);
    op.layer = layer;
    yk_tape_record(out, needs_grad, partial_linear_backward, op);
    return out;
}
