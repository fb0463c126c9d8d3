/* One micro-batch's forward and backward pass, through the sections that this rank runs. */
#ifndef YK_RUNTIME_MICRO_BATCH_H
#define YK_RUNTIME_MICRO_BATCH_H

#include "parallel/pipeline.h"
#include "weights/model.h"

/* Set `model` and `batch`, and `recomputes` if wanted. It must not move between its forward and its
 * backward pass. */
typedef struct {
    const yoke_model *model;
    bool recomputes;
    yk_batch batch;
    yk_tape tape;
    yk_stage_ends ends;
    YK_LIST(size_t) starts; /* the number of each section's first tensor */
} yk_micro_batch;

/* Fills `model->boundaries`, and notes in each parameter which sections read it. Which parameters
 * are frozen must be settled by then. */
int yk_trace_model(yoke_model *model);

/* Returns the head's result on the last stage, and otherwise NULL. */
yk_tensor *yk_micro_batch_forward(yk_micro_batch *micro, yk_tape_mode mode);

/* Adds `loss_grad` times the gradient of the summed losses to the mode's `grads`, and the losses to
 * `*loss` unless that is NULL. It stops at the lowest section that is trained. If it `ends_step`,
 * gradient sync starts for each section as it is finished. */
void yk_micro_batch_backward(yk_micro_batch *micro, float loss_grad, double *loss, bool ends_step);

void yk_micro_batch_free(yk_micro_batch *micro);

#endif
