/* Moves weights and gradients between ranks. Replicas must make the same calls in the same order,
 * as far as their ZeRO stage gives those any work. A call may wait until the others have made
 * theirs. */
#ifndef YK_PARALLEL_SYNC_H
#define YK_PARALLEL_SYNC_H

#include "weights/model.h"

/* If buckets are to travel as bf16 and can, the gradients' memory grows by their staging. */
int yk_sync_open(yoke_model *model, bool wants_bf16);
void yk_sync_close(yk_sync *sync);

/* What joins the replicas, or NULL if there is one. */
const char *yk_sync_carrier(const yoke_model *model);
bool yk_sync_sends_bf16(const yoke_model *model);

/* The lowest section that has a backward pass: the first that reads a trained parameter, or else
 * the head. Lower ones get no gradient sync, and no all-gather going backward. */
int yk_first_backward_section(const yoke_model *model);

/* Around each section of a pass. */
int yk_enter_forward(const yoke_model *model, int section);
int yk_enter_backward(const yoke_model *model, int section, float *grads);
void yk_leave_backward(const yoke_model *model, int section, float *grads, bool ends_step);

/* Whether every replica must take part in each pass: in training, or in any. */
bool yk_moves_in_lockstep(const yoke_model *model, bool trains);

/* Takes part in another replica's pass. `grads` is NULL unless that goes backward too. */
int yk_shadow_micro_batch(const yoke_model *model, float *grads);

/* After a step's passes: leaves each bucket's own part of the whole gradient at its `sum_at`. */
int yk_sum_gradients(const yoke_model *model, float *grads);

/* Call the first as each bucket's own part has been updated, and the second after the last. */
void yk_start_all_gather(const yoke_model *model, const yk_bucket *bucket);
int yk_finish_all_gather(const yoke_model *model);

/* After every rank has written all that it keeps. */
int yk_refresh_weights(const yoke_model *model);

/* Before gradients' memory is released, since a failed step may have left sums running in it. */
void yk_sync_settle(const yoke_model *model);

#endif
