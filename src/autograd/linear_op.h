/* The matmuls of a linear layer and of its LoRA adapters. */
#ifndef YK_AUTOGRAD_LINEAR_OP_H
#define YK_AUTOGRAD_LINEAR_OP_H

#include "autograd/ops.h"

/* In fp16, values that may overflow enter a matmul divided by this, and its fp32 result is
 * multiplied by it. A power of two changes no digit. */
#define YK_FP16_HEADROOM 16.0f

/* One use of a layer. */
typedef struct {
    yk_affine layer;
    yk_tensor *source;                  /* its input, which gets the gradient */
    yk_tensor *x;                       /* the same in the model's dtype */
    yk_dropout dropouts[YK_MAX_PACKED]; /* its adapters' */
    yk_tensor *low_ranks;               /* their inner results, side by side; NULL if it has none */
} yk_linear_op;

/* Converts x if need be, and saves it if a weight's gradient needs it. */
yk_linear_op yk_linear_op_of(yk_tape *t, yk_tensor *x, yk_affine layer);

int64_t yk_linear_op_width(const yk_linear_op *op);

/* Whether the layer's result needs a gradient. */
bool yk_linear_op_needs_grad(const yk_linear_op *op);

/* Both work on `rows.count` of x's rows, from `first` on, which are the first of `out`.
 * `residual` is added to the result. It must be absent unless the device has matmul_add. */
void yk_linear_op_forward(yk_tape *t, const yk_linear_op *op, int64_t first, yk_extent rows,
                          yk_matrix out, yk_matrix residual);

/* Adds to the gradients of the layer's trained parameters. Writes those rows of `x_grad`, or adds
 * to them, unless it is absent. */
void yk_linear_op_backward(yk_tape *t, const yk_linear_op *op, int64_t first, yk_extent rows,
                           yk_matrix out_grad, yk_matrix x_grad, bool accumulate);

#endif
