/* Lazy zeroing of gradients. A matmul makes all of a weight's gradient, so a step's first
 * micro-batch can overwrite the last step's, which spares writing zeros and reading them back.
 * Until then that gradient is stale. Whoever owns the gradients keeps a flag for each parameter. */
#ifndef YK_AUTOGRAD_GRADIENTS_H
#define YK_AUTOGRAD_GRADIENTS_H

#include "autograd/params.h"

/* Zeroes a stale gradient, before anything adds to it or reads it. */
void yk_clear_if_stale(const yk_params *params, float *grads, bool *stale, const yk_param *param);

/* Most rows of a large table are never looked up. So the owner may also keep a flag for each
 * YK_UPDATE_BLOCK gradients, which says that they and their optimizer's state are zero, and need
 * not be read. An update sets such flags only for parameters that nothing but lookups reads. This
 * clears those of a row that is about to get a gradient. */
void yk_wake_row(bool *idle, const yk_param *table, int64_t row);

#endif
