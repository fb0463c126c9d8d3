/* An optimizer for a model's trained weights. It owns their gradients and its state, of which each
 * rank has the part that the model's layout says. optim/kind.h is how to add one. */
#ifndef YK_OPTIM_OPTIMIZER_H
#define YK_OPTIM_OPTIMIZER_H

#include "base/json.h"
#include "weights/model.h"
#include "yoke/steps.h"

typedef struct yk_optimizer_kind yk_optimizer_kind;
typedef struct yk_state_array yk_state_array;
typedef struct yk_tensor_rates yk_tensor_rates;

enum { YK_MOST_HYPERPARAMETERS = 4 };

typedef struct {
    /* For the tape: see yk_layout and autograd/gradients.h. NULL until they are allocated. */
    float *grads;
    bool *stale_grads;
    bool *idle_blocks; /* stays NULL unless one rank trains, on the CPU */

    /* Set it before a step whose backward passes all began at the hidden states. As in PyTorch for
     * a parameter without a gradient, the head's weights and state then stay as they are. */
    bool head_has_no_grad;

    /* Likewise for the blocks that the step has dropped. */
    yk_layer_draw layer_draw;

    /* So far, and those of them that left the head alone. Whoever resumes a run sets both. */
    int64_t updates, updates_without_head;

    int64_t state_size; /* this rank's, in floats */

    /* The rest is for this folder alone. */
    const yoke_model *model;
    const yk_optimizer_kind *kind;
    const char *name;
    const yk_state_array *arrays; /* those that make up the state */
    int array_count;
    double hyperparameters[YK_MOST_HYPERPARAMETERS]; /* in the kind's order */
    double weight_decay;
    bool decays_all;         /* biases and norms too */
    yk_tensor_rates *rates;  /* for each Hub tensor; NULL if none has rates of its own */
    int64_t *missed_updates; /* the same, by those that were frozen or dropped for a while */
    float *state, *scratch;  /* after `grads`, in the same block */
    int64_t scratch_size;
    int64_t *state_at; /* for each Hub tensor, if the state goes by tensor */
    bool is_stashed;   /* its state has moved into a stash */
} yk_optimizer;

/* What the choice of a strategy must know of the optimizer that the options name. */
typedef struct {
    double state_bytes; /* for each weight */
    bool whole_tensors; /* it cannot update part of one */
} yk_optimizer_needs;

yk_optimizer_needs yk_optimizer_needs_of(const yoke_options *options);

/* Reads the options, borrows the model, and takes no memory. */
int yk_optimizer_configure(yk_optimizer *optimizer, const yoke_model *model,
                           const yoke_options *options);

/* Checkpoints record it, and two optimizers with one name have the same arrays of state. */
const char *yk_optimizer_name(const yk_optimizer *optimizer);

/* The device memory that yk_optimizer_allocate() takes, gradients included. */
size_t yk_optimizer_size(const yk_optimizer *optimizer);

int yk_optimizer_allocate(yk_optimizer *optimizer);

/* It may be all zeros. */
void yk_optimizer_free(yk_optimizer *optimizer);

/* From the next step on: "weight_decay", or one of the kind's, such as "beta1" or "momentum". */
int yk_optimizer_set(yk_optimizer *optimizer, const char *name, double value);

/* Gives tensors rates of their own, in place of any given before. A failure changes nothing. */
int yk_optimizer_set_rates(yk_optimizer *optimizer, const yoke_rate *rates, size_t count);

/* After a step's last backward pass, on every rank: completes the gradient sync. */
int yk_optimizer_sync_grads(yk_optimizer *optimizer);

/* Adds this rank's share of the synced gradient's squared norm to `*total`, on the device. */
void yk_optimizer_add_grad_squares(const yk_optimizer *optimizer, double *total);

/* Applies the synced gradient, multiplied by `grad_scale`, and clears it. Every rank calls it. */
int yk_optimizer_step(yk_optimizer *optimizer, double learning_rate, double grad_scale);

/* Whether its caller must say how each step is averaged, which the built-in loop cannot. */
bool yk_optimizer_is_schedule_free(const yk_optimizer *optimizer);

/* See yoke_trainer_shift_weights(). Every rank calls it. */
int yk_optimizer_shift_weights(yk_optimizer *optimizer, double share);

/* Fails once the state has moved into a stash. */
int yk_optimizer_check_state(const yk_optimizer *optimizer);

/* Drops the gradient, whether or not it has been synced. */
void yk_optimizer_zero_grads(yk_optimizer *optimizer);

/* Sets how many updates each Hub tensor has had. `updates` becomes the largest of them. */
int yk_optimizer_set_updates(yk_optimizer *optimizer, const int64_t *updates);

/* In a checkpoint's record, the tensors that have had fewer than `updates`, which is set first. */
int yk_optimizer_record_updates(const yk_optimizer *optimizer, json_t *record);
int yk_optimizer_restore_updates(yk_optimizer *optimizer, const json_t *record);

/* The floats in the state of all ranks together. */
int64_t yk_optimizer_whole_size(const yk_optimizer *optimizer);

/* Every rank calls it, and rank 0 gets those in `copy`. */
int yk_optimizer_copy(const yk_optimizer *optimizer, float *copy);

/* optimizer.safetensors. Any one thread may save such a copy; with NULL, every rank calls it. */
int yk_optimizer_save(const yk_optimizer *optimizer, const float *copy, const char *folder);
int yk_optimizer_restore(yk_optimizer *optimizer, const char *folder, const json_t *record);

/* Puts in a checkpoint's record what restoring must know of that file's format. */
int yk_optimizer_record_format(const yk_optimizer *optimizer, json_t *record);

#endif
