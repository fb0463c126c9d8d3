/* Where an optimizer's state lies on this rank.
 *
 * An elementwise kind's arrays lie one after another, and each has the elements that this rank
 * updates, by the buckets' `state_at`. A kind that needs whole tensors, or quantizes, goes tensor
 * after tensor in the catalog's order, with this rank's part of each of their arrays. */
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

/* Whether the step's loss does not depend on a parameter: no op reads it, or its block was dropped.
 * PyTorch then gives it no gradient, and its optimizers leave the weights and their state alone. */
bool yk_misses_update(const yk_optimizer *optimizer, const yk_param *param);

/* Before an update: counts it as missed by those parameters' tensors. */
int yk_count_missed_updates(yk_optimizer *optimizer);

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

/* A tensor's 8-bit moments are one array, which is copied and sharded as if it held floats. */
extern const yk_state_array yk_moment_blocks;
enum { YK_BLOCK_FLOATS = sizeof(yk_moment_block) / sizeof(float) };
_Static_assert(YK_ALIGNED_ELEMENTS % YK_UPDATE_BLOCK == 0, "no shard may end within a block");

/* Under a kind that quantizes. Any other tensor keeps that kind's arrays, in fp32. */
bool yk_has_8bit_moments(const yk_hub_tensor *tensor);

static inline bool yk_is_in_blocks(const yk_optimizer *optimizer, const yk_hub_tensor *tensor)
{
    return optimizer->kind->quantizes && yk_has_8bit_moments(tensor);
}

typedef struct {
    const yk_state_array *items;
    int count;
} yk_state_arrays;

/* A frozen tensor has none. */
yk_state_arrays yk_arrays_of(const yk_optimizer *optimizer, const yk_hub_tensor *tensor);

static inline bool yk_goes_by_tensor(const yk_optimizer *optimizer)
{
    return optimizer->kind->needs_whole_tensors || optimizer->kind->quantizes;
}

/* The elements of a trained tensor that this rank updates. */
yk_range yk_updated_part(const yoke_model *model, const yk_hub_tensor *tensor);

/* The floats of an array that belong to some of its tensor's elements, such as that part. */
yk_range yk_array_part(const yk_state_array *array, yk_range elements);

/* For a kind that goes by tensor: the floats that this rank sets aside for an array. */
int64_t yk_room_for(const yk_optimizer *optimizer, const yk_state_array *array,
                    const yk_hub_tensor *tensor);

static inline size_t yk_idle_flag_count(const yk_optimizer *optimizer)
{
    return (size_t)yk_ceil_div(optimizer->model->parallel->layout.grad_size, YK_UPDATE_BLOCK);
}

/* For whoever writes the state, other than by an update. */
void yk_forget_idle_blocks(const yk_optimizer *optimizer);

/* For an elementwise kind: an array's values for the bucket's updated range. */
static inline float *yk_state_of_bucket(const yk_optimizer *optimizer, int array,
                                        const yk_bucket *bucket)
{
    const yk_layout *layout = &optimizer->model->parallel->layout;
    return optimizer->state + array * layout->updated_size + bucket->state_at;
}

#endif
