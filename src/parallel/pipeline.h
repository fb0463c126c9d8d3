/* Pipeline parallelism: the activations that a stage receives from the one before it and sends to
 * the one after, and their gradients on the way back. Only tensors that need a gradient get one. A
 * failure becomes the tape's. */
#ifndef YK_PARALLEL_PIPELINE_H
#define YK_PARALLEL_PIPELINE_H

#include "autograd/tape.h"
#include "comm/rank.h"

/* What passes between sections: the residual stream, an encoder's result, and the tape's shared
 * tensors. */
enum { YK_STREAM, YK_ENCODED, YK_FIRST_SHARED, YK_CARRIED = YK_FIRST_SHARED + YK_SHARED_SLOTS };

typedef enum { YK_ABSENT, YK_INPUT_TOKENS, YK_DECODER_TOKENS } yk_carried_rows;

/* What enters one section, so that a stage can start there. */
typedef struct yk_boundary {
    struct {
        yk_carried_rows rows;
        int64_t cols;
        yk_dtype dtype, grad_dtype;
        bool needs_grad;
    } carried[YK_CARRIED];
    uint64_t dropout_sites;  /* of the sections before it */
    bool follows_last_block; /* so a micro-batch's stream may have only its targets' rows */
} yk_boundary;

/* The boundary that a trace has reached, with x as the stream, or NULL before the embedding. The
 * batch's tokens and decoder tokens must differ in capacity, and it must not narrow the last block.
 */
yk_boundary yk_boundary_of(const yk_tape *t, const yk_batch *batch, yk_tensor *x);

/* One micro-batch's tensors at both ends of a stage. Those that do not travel are NULL. */
typedef struct {
    yk_rank *rank;
    yk_tensor *received[YK_CARRIED], *sent[YK_CARRIED];
} yk_stage_ends;

/* Starts a forward pass. Sets `batch->encoded` and the tape's shared tensors, and returns the
 * stream: NULL on the first stage. */
yk_tensor *yk_pipeline_receive(yk_stage_ends *ends, yk_tape *t, yk_batch *batch,
                               const yk_boundary *boundary);

/* Ends it, on any stage but the last. */
void yk_pipeline_send(yk_stage_ends *ends, yk_tape *t, const yk_batch *batch,
                      const yk_boundary *boundary, yk_tensor *x);

/* Before and after the stage's backward pass. */
void yk_pipeline_receive_grads(const yk_stage_ends *ends, yk_tape *t);
void yk_pipeline_send_grads(const yk_stage_ends *ends, yk_tape *t);

#endif
