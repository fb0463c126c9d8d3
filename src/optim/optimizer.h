/* AdamW, SGD and Adafactor, with the gradients that they consume. */
#ifndef YK_OPTIM_OPTIMIZER_H
#define YK_OPTIM_OPTIMIZER_H

#include "weights/model.h"

typedef enum { YK_ADAMW, YK_SGD, YK_SGD_WITH_MOMENTUM, YK_ADAFACTOR } yk_optimizer_kind;

typedef struct {
    double learning_rate_factor, weight_decay;
} yk_rate;

typedef struct {
    yk_optimizer_kind kind;
    double momentum, dampening;
    bool nesterov;
    int64_t state_size, scratch_size; /* this rank's, in floats */

    /* One block, which is NULL until it is allocated. Each yk_bucket says where its parts lie. */
    float *grads, *state, *scratch;
    bool *stale_grads; /* on the host: see autograd/gradients.h */
    int64_t updates;

    yk_rate *rates; /* for each Hub tensor; NULL if all follow the options */
} yk_optimizer;

/* Reads the options, and takes no memory. */
int yk_optimizer_configure(yk_optimizer *optimizer, const yoke_model *model,
                           const yoke_options *options);

const char *yk_optimizer_name(const yk_optimizer *optimizer);

size_t yk_optimizer_size(const yk_optimizer *optimizer, const yoke_model *model);
int yk_optimizer_allocate(yk_optimizer *optimizer, const yoke_model *model);
void yk_optimizer_free(yk_optimizer *optimizer, const yoke_model *model);

/* Applies the summed gradients, multiplied by `grad_scale`, and clears them. */
int yk_optimizer_update(yk_optimizer *optimizer, yoke_model *model, const yoke_options *options,
                        double learning_rate, double grad_scale);

/* Adafactor's state follows the Hub's tensors: for each that this rank updates, its rows' means and
 * then its columns'. A vector is one row. */
static inline bool yk_is_updated_here(const yk_params *params, const yk_hub_tensor *tensor)
{
    return !tensor->param->frozen && yk_bucket_of(params, tensor->param)->own.count > 0;
}

static inline int64_t yk_factored_rows(const yk_hub_tensor *tensor)
{
    return tensor->info.rank > 1 ? tensor->info.shape[0] : 1;
}

static inline int64_t yk_factored_cols(const yk_hub_tensor *tensor)
{
    return yk_tensor_info_count(&tensor->info) / yk_factored_rows(tensor);
}

/* The floats in the state of all ranks together. */
int64_t yk_optimizer_whole_size(const yk_optimizer *optimizer, const yoke_model *model);

/* Every rank calls it, and rank 0 gets those in `copy`. */
int yk_optimizer_copy(const yk_optimizer *optimizer, const yoke_model *model, float *copy);

/* optimizer.safetensors. Any one thread may save such a copy; with NULL, every rank calls it. */
int yk_optimizer_save(const yk_optimizer *optimizer, const yoke_model *model, const float *copy,
                      const char *folder);
int yk_optimizer_restore(yk_optimizer *optimizer, const yoke_model *model, const char *folder);

#endif
