/* The matmuls of a linear layer that each expert has its own of, and of their LoRA adapter. Rows
 * are slots, grouped by expert. */
#ifndef YK_AUTOGRAD_STACKED_LINEAR_H
#define YK_AUTOGRAD_STACKED_LINEAR_H

#include "autograd/tape.h"

/* One use of a layer. As in `peft`, its adapter has no dropout, `down` is [experts, rank, inputs],
 * and `up` is [outputs, rank, experts]. */
typedef struct {
    const yk_param *weight; /* [experts, outputs, inputs] */
    yk_groups groups;
    yk_extent slots;
    yk_matrix low_rank_grad; /* from one half of the backward pass to the other */
} yk_stacked_linear;

void yk_stacked_forward(yk_tape *t, const yk_stacked_linear *op, yk_matrix out, yk_matrix x);

/* Whether the weight or its adapter is trained. */
bool yk_stack_is_trained(const yk_param *weight);

/* The backward pass calls these two in turn, with the same `out_grad`. The first writes `x_grad`,
 * unless that is absent. The second adds to the gradients of what is trained, and needs x only if
 * anything is. Scaling a row of x for it is the same as scaling that row of `out_grad`. */
void yk_stacked_input_grad(yk_tape *t, yk_stacked_linear *op, yk_matrix x_grad, yk_matrix out_grad);
void yk_stacked_weight_grads(yk_tape *t, yk_stacked_linear *op, yk_matrix x, yk_matrix out_grad);

#endif
