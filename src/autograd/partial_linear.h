#ifndef YK_AUTOGRAD_PARTIAL_LINEAR_H
#define YK_AUTOGRAD_PARTIAL_LINEAR_H

#include "autograd/ops.h"

/* The first `outputs` of yk_linear(), for a layer that packs several of the Hub's. They must end
 * where one of those does. The block must also use the whole layer, so that a trace sees it. */
yk_tensor *yk_partial_linear(yk_tape *t, yk_tensor *x, yk_affine layer, int64_t outputs);

#endif
