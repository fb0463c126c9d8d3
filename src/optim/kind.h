/* What an optimizer supplies: its settings, the arrays of its state, and its update. To add one,
 * fill a yk_optimizer_kind in a file of its own, and list it in optim/kinds.c. Sharding, rates for
 * each tensor, saving and restoring then come with it. */
#ifndef YK_OPTIM_KIND_H
#define YK_OPTIM_KIND_H

#include "optim/optimizer.h"

enum { YK_MOST_STATE_ARRAYS = 2 };

/* Each trained tensor has one, saved as TENSOR.NAME. */
struct yk_state_array {
    const char *name;
    /* Its floats, for a kind that needs whole tensors. For others it has the tensor's shape. */
    int64_t (*length)(const yk_tensor_info *tensor);
};

typedef struct {
    const char *name;
    double least, most;
} yk_hyperparameter;

/* One update of weights that lie side by side. The pointers are to device memory. */
typedef struct {
    const yk_optimizer *optimizer;
    yk_device *device;
    int64_t number;               /* how many updates these weights have had, with this one */
    const yk_tensor_info *tensor; /* that they are, for a kind that needs whole tensors */
    int64_t count;
    float *weights, *grads;
    float *state[YK_MOST_STATE_ARRAYS];
    yk_moment_block *blocks; /* in place of `state`, if it is in 8 bits */
    bool *idle;              /* NULL, or flags for the kernel: see yk_adamw_args */
    yk_matrix working;       /* the 16-bit copy to write too, or absent */
    double learning_rate, weight_decay;
    float grad_scale;
    bool keeps_grads; /* otherwise the update zeroes them */
} yk_update;

struct yk_optimizer_kind {
    const char *values; /* of --optim that choose it, between bars */
    bool needs_whole_tensors;
    bool quantizes; /* its arrays are AdamW's, and matrices keep them as yk_moment_block */
    bool takes_adam_options, takes_optim_args;

    /* Those that may change between steps. They end at the first with no name. */
    yk_hyperparameter hyperparameters[YK_MOST_HYPERPARAMETERS];

    /* See yk_optimizer_needs. The options have not been checked yet. */
    double (*state_bytes)(const yoke_options *options);

    /* Sets the optimizer's `name`, `arrays`, `array_count` and `hyperparameters`. */
    int (*configure)(yk_optimizer *optimizer, const yoke_options *options);

    /* Optional: refuses hyperparameters that are each within their range, but do not go together.
     */
    int (*check)(const yk_optimizer *optimizer);

    /* Optional: the floats of the optimizer's `scratch` that the update of a whole tensor uses. */
    int64_t (*scratch_size)(const yk_tensor_info *tensor);

    void (*update)(const yk_update *update);

    /* Only for a schedule-free kind, which is elementwise: see yoke_trainer_shift_weights(). */
    void (*shift)(const yk_update *run, double share);
};

const yk_optimizer_kind *yk_optimizer_kind_of(const yoke_options *options);

#endif
