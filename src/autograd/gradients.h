/* Gradients that nobody clears. A product makes all of a weight's gradient, so a step's first
 * micro-batch can write over the last step's, which spares writing zeros and reading them back.
 * Until then that gradient is stale. Whoever owns the gradients keeps a flag for each parameter. */
#ifndef YK_AUTOGRAD_GRADIENTS_H
#define YK_AUTOGRAD_GRADIENTS_H

#include "autograd/params.h"

/* Whether an update may leave the bucket's gradient as it is. From ZeRO stage 2 on it is a sum over
 * the replicas, which no product writes. */
static inline bool yk_may_go_stale(const yk_bucket *bucket)
{
    return !bucket->frozen && bucket->is_held && !bucket->is_vectors && bucket->read_as_working &&
           bucket->zero_stage < 2;
}

/* After an update that left all such gradients. */
void yk_mark_grads_stale(const yk_params *params, bool *stale);

void yk_clear_if_stale(const yk_params *params, float *grads, bool *stale, const yk_param *param);

enum { YK_ALL_SECTIONS = -1 };

/* Before gradients are read: clears those that no micro-batch wrote, from `first_section` on. */
void yk_clear_stale_grads(const yk_params *params, float *grads, bool *stale, int first_section);

#endif
