/* What other ops use of the norms, beyond ops.h. */
#ifndef YK_AUTOGRAD_NORM_H
#define YK_AUTOGRAD_NORM_H

#include "autograd/ops.h"

/* yk_rmsnorm() with a result in `dtype`. */
yk_tensor *yk_rmsnorm_as(yk_tape *t, yk_tensor *x, const yk_param *gain, float eps, yk_dtype dtype);

#endif
