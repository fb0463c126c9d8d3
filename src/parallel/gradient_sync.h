/* Sums gradients over the ranks: an all-reduce at ZeRO stage 0 and a reduce-scatter at stage 1,
 * once in a step; and at stages 2 and 3 a reduce-scatter after each section of each micro-batch.
 * All replicas make the same calls in the same order.
 *
 * `grads` has the layout's `grad_size` floats, and `stale` the flags of autograd/gradients.h. */
#ifndef YK_PARALLEL_GRADIENT_SYNC_H
#define YK_PARALLEL_GRADIENT_SYNC_H

#include "parallel/parallel.h"

/* If buckets are to travel as bf16 and can, the layout's gradients grow by their staging. */
int yk_gradient_sync_open(yk_parallel *parallel, bool wants_bf16);
void yk_gradient_sync_close(yk_gradient_sync *sync);

bool yk_sends_bf16_buckets(const yk_parallel *parallel);

/* From stage 2 on, empties the slot that a section's backward pass is about to write. */
int yk_free_gradient_slot(const yk_parallel *parallel, int section, float *grads);

/* After a section's backward pass, starts the sums that can overlap the rest of it. Below stage 2
 * there are none unless the micro-batch `ends_step`, and only then is `stale` read. */
void yk_start_gradient_sync(const yk_parallel *parallel, int section, float *grads, bool *stale,
                            bool ends_step);

/* After a step's micro-batches: leaves the step's gradient at each bucket's `sum_at`. */
int yk_finish_gradient_sync(const yk_parallel *parallel, float *grads, bool *stale);

/* Waits for sums that a failed or discarded step left running, before `grads` is reused. */
void yk_abandon_gradient_sync(const yk_parallel *parallel);

/* Adds the squares of the synced gradient's elements that this rank owns to `*total`, which is
 * device memory. `idle` is NULL, or the flags of autograd/gradients.h. */
void yk_add_grad_squares(const yk_parallel *parallel, float *grads, const bool *idle,
                         double *total);

/* Multiplies the synced gradient by `scale`, and then holds each element within +-`limit`. */
void yk_clamp_gradient(const yk_parallel *parallel, float *grads, float scale, float limit);

/* Lets further backward passes add to a synced gradient. Only an element's owner keeps it, so the
 * next sync counts it once. */
void yk_reopen_gradient(const yk_parallel *parallel, float *grads);

/* Whether an update may leave the bucket's gradient stale. From ZeRO stage 2 on it is a running
 * sum over the replicas, which no matmul overwrites. */
static inline bool yk_may_go_stale(const yk_bucket *bucket)
{
    return !bucket->frozen && bucket->is_held && !bucket->is_vectors && bucket->read_as_working &&
           bucket->zero_stage < 2;
}

/* After an update that left all such gradients as they were. */
void yk_mark_grads_stale(const yk_parallel *parallel, bool *stale);

/* After a bucket's update. At stage 1 the reduce-scatter leaves this rank's own gradient in the
 * other replicas' shards, where the optimizer does not clear it. */
void yk_clear_other_shards(const yk_parallel *parallel, const yk_bucket *bucket, float *grads);

#endif
