/* Matmuls on the tape, and those of a weight in whatever form it is stored. */
#ifndef YK_AUTOGRAD_WEIGHT_MATMUL_H
#define YK_AUTOGRAD_WEIGHT_MATMUL_H

#include "autograd/tape.h"

/* Runs it and counts its FLOPs. `residual` must be absent unless the device has matmul_add. */
void yk_tape_matmul(yk_tape *t, const yk_matmul_args *args, yk_matrix residual);

/* The same where `b` is the weight, or its transpose if `b_transposed`. It fills in `args.b`, and
 * `args.m` from `rows`. */
void yk_weight_matmul(yk_tape *t, const yk_param *weight, yk_extent rows, yk_matmul_args args,
                      yk_matrix residual);

#endif
