/* One pass through the sections that this rank runs. */
#ifndef YK_RUNTIME_MICRO_BATCH_H
#define YK_RUNTIME_MICRO_BATCH_H

#include "weights/model.h"

/* What passes between sections: the stream, and after an encoder its result too. */
enum { YK_STREAM, YK_ENCODED, YK_CARRIED };

struct yk_boundary {
    struct {
        enum { YK_ABSENT, YK_INPUT_TOKENS, YK_DECODER_TOKENS, YK_TARGETS } rows;
        int64_t cols;
        yk_dtype dtype, grad_dtype;
    } carried[YK_CARRIED];
    uint64_t dropout_sites;
};

/* Set `model`, and `recomputes` if wanted. It must not move between its forward and backward. */
typedef struct {
    const yoke_model *model;
    bool recomputes;
    yk_tape tape;
    yk_batch batch;
    yk_tensor *received[YK_CARRIED], *sent[YK_CARRIED];
    YK_LIST(size_t) starts; /* each section's first tensor */
} yk_micro_batch;

/* Fills `model->boundaries`, and notes in each parameter who reads it. */
int yk_trace_model(yoke_model *model);

/* Returns the head's result on the last stage, and otherwise NULL. */
yk_tensor *yk_micro_batch_forward(yk_micro_batch *lane, yk_tape_mode pass);

/* Adds `loss_grad` times the gradient of the summed losses to the pass's `grads`, and the losses to
 * `*loss` unless that is NULL. If it `ends_step`, the ranks start to sum each finished section. */
void yk_micro_batch_backward(yk_micro_batch *lane, float loss_grad, double *loss, bool ends_step);

void yk_micro_batch_free(yk_micro_batch *lane);

#endif
