/* Where an optimizer's state lies on this rank.
 *
 * An elementwise kind's arrays lie one after another, and each has the elements that this rank
 * updates, by the buckets' `state_at`. A kind that needs whole tensors has the arrays of each
 * tensor that this rank updates, tensor after tensor, in the catalog's order. */
#ifndef YK_OPTIM_STATE_H
#define YK_OPTIM_STATE_H

#include "optim/kind.h"
#include "weights/tensors.h"

struct yk_tensor_rates {
    double learning_rate_factor;
    double weight_decay; /* NaN if the tensor follows the optimizer's */
    bool is_apart;       /* it shares a parameter with a tensor that has other rates */
};

/* How many updates Hub tensor number `tensor` has had. */
static inline int64_t yk_updates_of(const yk_optimizer *optimizer, size_t tensor)
{
    int64_t missed = optimizer->missed_updates ? optimizer->missed_updates[tensor] : 0;
    if (optimizer->model->catalog.tensors.items[tensor].param->only_in_head)
        missed += optimizer->updates_without_head;
    return optimizer->updates - missed;
}

/* Whether this rank updates any of the tensor's bucket. */
static inline bool yk_is_updated_here(const yoke_model *model, const yk_hub_tensor *tensor)
{
    return !tensor->param->frozen && yk_bucket_of_tensor(model, tensor)->updated.count > 0;
}

/* The floats in one of a tensor's arrays, on all ranks together. */
static inline int64_t yk_array_length(const yk_state_array *array, const yk_hub_tensor *tensor)
{
    return array->length ? array->length(&tensor->info) : yk_tensor_info_count(&tensor->info);
}

/* For an elementwise kind: an array's values for the bucket's updated range. */
static inline float *yk_state_of_bucket(const yk_optimizer *optimizer, int array,
                                        const yk_bucket *bucket)
{
    const yk_layout *layout = &optimizer->model->parallel->layout;
    return optimizer->state + array * layout->updated_size + bucket->state_at;
}

#endif
