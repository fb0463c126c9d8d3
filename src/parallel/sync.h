/* The collectives around each section of a micro-batch. Where replicas move in lockstep, all must
 * make the same calls in the same order, and a call may wait until the others have made theirs. */
#ifndef YK_PARALLEL_SYNC_H
#define YK_PARALLEL_SYNC_H

#include "parallel/parallel.h"

int yk_sync_before_forward(const yk_parallel *parallel, int section);

/* Both do nothing below the first backward section. See parallel/gradient_sync.h for the rest. */
int yk_sync_before_backward(const yk_parallel *parallel, int section, float *grads);
void yk_sync_after_backward(const yk_parallel *parallel, int section, float *grads, bool *stale,
                            bool ends_step);

/* For a replica in lockstep that has run out of micro-batches: makes the calls of one, and computes
 * nothing. `grads` is NULL unless the others' micro-batch goes backward too. */
int yk_shadow_micro_batch(const yk_parallel *parallel, float *grads);

#endif
