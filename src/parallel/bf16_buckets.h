/* Gradient buckets that travel between GPUs as bf16, which halves the bytes on a slow link. It is
 * bf16 in an fp16 run too: with fp32's range, no scaled gradient overflows or vanishes. */
#ifndef YK_PARALLEL_BF16_BUCKETS_H
#define YK_PARALLEL_BF16_BUCKETS_H

#include "options/options.h"
#include "parallel/parallel.h"

/* Every rank calls it, and gets the same answer. Fails if the options ask for what cannot be. */
int yk_choose_bf16_buckets(const yk_parallel *parallel, const yoke_options *options,
                           bool *is_chosen);

/* The floats of the staging buffer that buckets are rounded into, after the gradients. 0 for a lone
 * replica. */
int64_t yk_staging_floats(const yk_parallel *parallel);

#endif
