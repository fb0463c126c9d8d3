/* What other ops use of the elementwise ones, beyond ops.h. */
#ifndef YK_AUTOGRAD_ELEMENTWISE_H
#define YK_AUTOGRAD_ELEMENTWISE_H

#include "autograd/ops.h"

/* factor * dropout() of yk_activate(), or if `gated` of yk_gate(), in one kernel. */
yk_tensor *yk_activate_with_dropout(yk_tape *t, yk_tensor *x, yk_activation function, bool gated,
                                    float rate, float factor);

#endif
