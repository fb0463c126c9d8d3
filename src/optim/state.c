#include "optim/state.h"

/* Kernels move 16 bytes at once where they can. */
enum { ARRAY_ALIGNMENT = 4 };

static int64_t floats_in_blocks_of(const yk_tensor_info *tensor)
{
    return yk_ceil_div(yk_tensor_info_count(tensor), YK_UPDATE_BLOCK) * YK_BLOCK_FLOATS;
}

const yk_state_array yk_moment_blocks = {.name = "moments_8bit", .length = floats_in_blocks_of};

/* Biases and norms are few, and their elements differ the most. Only a parameter's last tensor has
 * padding to fill a block with. */
bool yk_has_8bit_moments(const yk_hub_tensor *tensor)
{
    const yk_param *param = tensor->param;
    const int64_t end = tensor->offset + yk_tensor_info_count(&tensor->info);
    return !yk_is_vector(param) && tensor->offset % YK_UPDATE_BLOCK == 0 &&
           (end % YK_UPDATE_BLOCK == 0 || end == param->rows * param->cols);
}

yk_state_arrays yk_arrays_of(const yk_optimizer *optimizer, const yk_hub_tensor *tensor)
{
    if (tensor->param->frozen)
        return (yk_state_arrays){.items = optimizer->arrays};
    if (yk_is_in_blocks(optimizer, tensor))
        return (yk_state_arrays){.items = &yk_moment_blocks, .count = 1};
    return (yk_state_arrays){.items = optimizer->arrays, .count = optimizer->array_count};
}

yk_range yk_updated_part(const yoke_model *model, const yk_hub_tensor *tensor)
{
    const yk_bucket *bucket = yk_bucket_of_tensor(model, tensor);
    const int64_t shard = bucket->first + bucket->updated.first -
                          yk_first_element(&model->parallel->layout, tensor->param) -
                          tensor->offset;
    const int64_t first = YK_MAX(shard, 0);
    const int64_t end = YK_MIN(shard + bucket->updated.count, yk_tensor_info_count(&tensor->info));
    return first < end ? (yk_range){.first = first, .count = end - first} : (yk_range){0};
}

yk_range yk_array_part(const yk_state_array *array, yk_range elements)
{
    if (array != &yk_moment_blocks)
        return elements;
    return (yk_range){.first = elements.first / YK_UPDATE_BLOCK * YK_BLOCK_FLOATS,
                      .count = yk_ceil_div(elements.count, YK_UPDATE_BLOCK) * YK_BLOCK_FLOATS};
}

int64_t yk_room_for(const yk_optimizer *optimizer, const yk_state_array *array,
                    const yk_hub_tensor *tensor)
{
    const yoke_model *model = optimizer->model;
    if (optimizer->kind->needs_whole_tensors)
        return yk_is_updated_here(model, tensor) ? yk_array_length(array, tensor) : 0;
    return yk_round_up(yk_array_part(array, yk_updated_part(model, tensor)).count, ARRAY_ALIGNMENT);
}

void yk_forget_idle_blocks(const yk_optimizer *optimizer)
{
    if (optimizer->idle_blocks)
        memset(optimizer->idle_blocks, 0, yk_idle_flag_count(optimizer) * sizeof(bool));
}
