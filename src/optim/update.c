/* An optimizer's step: cuts this rank's weights into the runs that one update can take. Padding is
 * zero, and stays so. */
#include <math.h>

#include "optim/state.h"
#include "parallel/all_gather.h"
#include "parallel/gradient_sync.h"

/* `step` for a run of a bucket's elements, which counts from the first that this rank updates. */
static yk_update update_of(yk_update step, const yk_bucket *bucket, yk_range run)
{
    const yoke_model *model = step.optimizer->model;
    const yk_params *params = &model->params;
    const int64_t first = bucket->updated.first + run.first;
    float *resident = yk_resident_shard(model->parallel, bucket).data;
    step.count = run.count;
    step.weights = resident + (first - bucket->resident.first);
    step.grads = step.optimizer->grads + bucket->sum_at + run.first;
    step.weight_decay =
        bucket->decays || step.optimizer->decays_all ? step.optimizer->weight_decay : 0;
    if (step.optimizer->idle_blocks && !bucket->read_as_working)
        step.idle = step.optimizer->idle_blocks + (bucket->sum_at + run.first) / YK_UPDATE_BLOCK;
    if (bucket->has_working_copy && bucket->zero_stage < 3) {
        const yk_matrix whole = {.data = params->memory + bucket->working_at,
                                 .dtype = params->dtype};
        step.working = yk_matrix_from(whole, 0, first);
    }
    return step;
}

static bool has_grad(const yk_optimizer *optimizer, const yk_hub_tensor *tensor)
{
    return !(optimizer->head_has_no_grad && tensor->param->only_in_head) &&
           !yk_misses_update(optimizer, tensor->param);
}

/* Gives an update what the tensor with that index has of its own: its number, and its rates. */
static void fit_to_tensor(yk_update *update, size_t tensor)
{
    const yk_optimizer *optimizer = update->optimizer;
    update->number = yk_updates_of(optimizer, tensor);
    if (!optimizer->rates)
        return;
    const yk_tensor_rates rates = optimizer->rates[tensor];
    update->learning_rate *= rates.learning_rate_factor;
    if (!isnan(rates.weight_decay))
        update->weight_decay = rates.weight_decay;
}

/* For a kind that goes by tensor: this rank's part of the tensor with that index. */
static void update_tensor(yk_update step, const yk_bucket *bucket, size_t index)
{
    const yk_optimizer *optimizer = step.optimizer;
    const yoke_model *model = optimizer->model;
    const yk_hub_tensor *tensor = &model->catalog.tensors.items[index];
    const bool is_in_blocks = yk_is_in_blocks(optimizer, tensor);
    yk_range run = yk_updated_part(model, tensor);
    if (!run.count || !has_grad(optimizer, tensor))
        return;
    run.first += yk_first_element(&model->parallel->layout, tensor->param) + tensor->offset -
                 (bucket->first + bucket->updated.first);
    if (is_in_blocks)
        run.count = yk_round_up(run.count, YK_UPDATE_BLOCK);
    yk_update update = update_of(step, bucket, run);
    update.tensor = &tensor->info;
    update.keeps_grads = !optimizer->kind->needs_whole_tensors && yk_may_go_stale(bucket);
    float *state = optimizer->state + optimizer->state_at[index];
    if (is_in_blocks)
        update.blocks = (yk_moment_block *)state;
    for (int array = 0; !is_in_blocks && array < optimizer->array_count; array++) {
        update.state[array] = state;
        state += yk_room_for(optimizer, &optimizer->arrays[array], tensor);
    }
    fit_to_tensor(&update, index);
    optimizer->kind->update(&update);
}

static void update_by_tensor(yk_update step, const yk_bucket *bucket)
{
    const yoke_model *model = step.optimizer->model;
    for (size_t i = 0; i < model->catalog.tensors.count; i++)
        if (yk_bucket_of_tensor(model, &model->catalog.tensors.items[i]) == bucket)
            update_tensor(step, bucket, i);
}

static yk_update elementwise_update_of(yk_update step, const yk_bucket *bucket, yk_range run)
{
    const yk_optimizer *optimizer = step.optimizer;
    yk_update update = update_of(step, bucket, run);
    update.keeps_grads = yk_may_go_stale(bucket);
    for (int array = 0; array < optimizer->array_count; array++)
        update.state[array] = yk_state_of_bucket(optimizer, array, bucket) + run.first;
    return update;
}

/* Whether all of the bucket's parameters have the same rates and the same number of updates. */
static bool is_uniform(const yk_optimizer *optimizer, const yk_bucket *bucket)
{
    const yoke_model *model = optimizer->model;
    for (size_t i = 0; optimizer->updates_without_head && i < model->params.list.count; i++) {
        const yk_param *param = model->params.list.items[i];
        if (param->only_in_head && yk_bucket_of(&model->parallel->layout, param) == bucket)
            return false;
    }
    return !optimizer->rates && !optimizer->missed_updates;
}

/* One run for a uniform bucket, and otherwise one for each parameter, or each of its tensors. */
static void update_elementwise(yk_update step, const yk_bucket *bucket)
{
    const yk_optimizer *optimizer = step.optimizer;
    const yoke_model *model = optimizer->model;
    if (is_uniform(optimizer, bucket)) {
        const yk_update update =
            elementwise_update_of(step, bucket, (yk_range){.count = bucket->updated.count});
        optimizer->kind->update(&update);
        return;
    }
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        const bool is_apart = optimizer->rates && optimizer->rates[i].is_apart;
        const int64_t size = is_apart ? yk_tensor_info_count(&tensor->info) : tensor->param->size;
        const int64_t start = yk_first_element(&model->parallel->layout, tensor->param) +
                              tensor->offset - (bucket->first + bucket->updated.first);
        const int64_t first = YK_MAX(start, 0);
        const int64_t end = YK_MIN(start + size, bucket->updated.count);
        if (first >= end || (tensor->offset > 0 && !is_apart) || !has_grad(optimizer, tensor))
            continue;
        yk_update update =
            elementwise_update_of(step, bucket, (yk_range){.first = first, .count = end - first});
        fit_to_tensor(&update, i);
        optimizer->kind->update(&update);
    }
}

/* Each bucket's all-gather overlaps the updates of the next ones. */
int yk_optimizer_step(yk_optimizer *optimizer, double learning_rate, double grad_scale)
{
    YK_TRY(yk_optimizer_check_state(optimizer));
    const yk_parallel *parallel = optimizer->model->parallel;
    YK_TRY(yk_count_missed_updates(optimizer));
    optimizer->updates++;
    optimizer->updates_without_head += optimizer->head_has_no_grad;
    const yk_update step = {
        .optimizer = optimizer,
        .device = optimizer->model->device,
        .number = optimizer->updates,
        .learning_rate = learning_rate,
        .grad_scale = (float)grad_scale,
    };
    if (!optimizer->kind->needs_whole_tensors)
        yk_mark_grads_stale(parallel, optimizer->stale_grads);
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (bucket->updated.count && yk_goes_by_tensor(optimizer))
            update_by_tensor(step, bucket);
        else if (bucket->updated.count)
            update_elementwise(step, bucket);
        yk_start_all_gather(parallel, bucket);
        yk_clear_other_shards(parallel, bucket, optimizer->grads);
    }
    return yk_finish_all_gather(parallel);
}

bool yk_optimizer_is_schedule_free(const yk_optimizer *optimizer)
{
    return optimizer->kind->shift != NULL;
}

int yk_optimizer_shift_weights(yk_optimizer *optimizer, double share)
{
    const yk_parallel *parallel = optimizer->model->parallel;
    const yk_update all = {.optimizer = optimizer, .device = optimizer->model->device};
    YK_TRY(yk_optimizer_check_state(optimizer));
    if (!yk_optimizer_is_schedule_free(optimizer))
        return yk_fail(YOKE_EINVALID, "%s has no second set of weights to shift toward",
                       optimizer->name);
    if (!isfinite(share))
        return yk_fail(YOKE_EINVALID, "the share to shift by is %g; it must be finite", share);
    if (optimizer->updates == 0)
        return YOKE_OK; /* z is still y, and may have no memory yet */
    for (size_t i = 0; i < parallel->layout.trained_buckets; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        if (bucket->updated.count) {
            const yk_update run =
                elementwise_update_of(all, bucket, (yk_range){.count = bucket->updated.count});
            optimizer->kind->shift(&run, share);
        }
        yk_start_all_gather(parallel, bucket);
    }
    return yk_finish_all_gather(parallel);
}
