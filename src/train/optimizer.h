/* AdamW, SGD and Adafactor, with the gradients that they consume. */
#ifndef YK_TRAIN_OPTIMIZER_H
#define YK_TRAIN_OPTIMIZER_H

#include "models/model.h"

typedef enum { YK_ADAMW, YK_SGD, YK_SGD_WITH_MOMENTUM, YK_ADAFACTOR } yk_optimizer_kind;

typedef struct {
    yk_optimizer_kind kind;
    double momentum, dampening;
    bool nesterov;
    int64_t state_size, scratch_size; /* in floats */

    /* One block, which is NULL until it is allocated. The gradients are laid out like the weights.
     */
    float *grads, *state, *scratch;
    int64_t updates;
} yk_optimizer;

/* Reads the options, and takes no memory. */
int yk_optimizer_configure(yk_optimizer *optimizer, const yoke_model *model,
                           const yoke_options *options);

const char *yk_optimizer_name(const yk_optimizer *optimizer);

size_t yk_optimizer_size(const yk_optimizer *optimizer, const yoke_model *model);
int yk_optimizer_allocate(yk_optimizer *optimizer, const yoke_model *model);
void yk_optimizer_free(yk_optimizer *optimizer, const yoke_model *model);

/* Applies the gradients, multiplied by `grad_scale`, and clears them. */
void yk_optimizer_update(yk_optimizer *optimizer, yoke_model *model, const yoke_options *options,
                         double learning_rate, double grad_scale);

/* Adafactor's state follows the Hub's tensors: for each trained one, its rows' means and then its
 * columns'. A vector is one row. */
static inline int64_t yk_factored_rows(const yk_hub_tensor *tensor)
{
    return tensor->info.rank > 1 ? tensor->info.shape[0] : 1;
}

static inline int64_t yk_factored_cols(const yk_hub_tensor *tensor)
{
    return yk_tensor_info_count(&tensor->info) / yk_factored_rows(tensor);
}

/* optimizer.safetensors. `copy` is the state on the host, which any thread may save; or NULL. */
int yk_optimizer_save(const yk_optimizer *optimizer, const yoke_model *model, const float *copy,
                      const char *folder);
int yk_optimizer_restore(yk_optimizer *optimizer, const yoke_model *model, const char *folder);

#endif
