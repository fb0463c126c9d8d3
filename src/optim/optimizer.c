/* Setting an optimizer up, and its gradients. */
#include "optim/optimizer.h"

#include "base/log.h"
#include "optim/state.h"
#include "parallel/gradient_sync.h"

enum { ALIGNED_FLOATS = YK_DEVICE_ALIGNMENT / sizeof(float) };

yk_optimizer_needs yk_optimizer_needs_of(const yoke_options *options)
{
    const yk_optimizer_kind *kind = yk_optimizer_kind_of(options);
    return (yk_optimizer_needs){.state_bytes = kind->state_bytes(options),
                                .whole_tensors = kind->needs_whole_tensors};
}

/* For a kind that goes by tensor: returns the floats of this rank's state. `state_at` may be NULL.
 */
static int64_t place_tensors(const yk_optimizer *optimizer, int64_t *state_at)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    int64_t size = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const yk_state_arrays arrays = yk_arrays_of(optimizer, tensor);
        if (state_at)
            state_at[i] = size;
        for (int array = 0; array < arrays.count; array++)
            size += yk_room_for(optimizer, &arrays.items[array], tensor);
    }
    return yk_round_up(size, ALIGNED_FLOATS);
}

static int measure_whole_tensors(yk_optimizer *optimizer)
{
    const yoke_model *model = optimizer->model;
    const yk_strategy *strategy = &model->parallel->strategy;
    if (strategy->replicas > 1 && strategy->zero_stage && !strategy->keeps_buckets_whole)
        return yk_fail(YOKE_EINVALID,
                       "%s cannot update part of a tensor; load the model with the same optim "
                       "option as its trainer",
                       optimizer->name);
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (yk_is_updated_here(model, tensor) && optimizer->kind->scratch_size)
            optimizer->scratch_size =
                YK_MAX(optimizer->scratch_size, optimizer->kind->scratch_size(&tensor->info));
    }
    return YOKE_OK;
}

int yk_optimizer_configure(yk_optimizer *optimizer, const yoke_model *model,
                           const yoke_options *options)
{
    const yk_optimizer_kind *kind = yk_optimizer_kind_of(options);
    *optimizer = (yk_optimizer){.model = model,
                                .kind = kind,
                                .weight_decay = options->weight_decay,
                                .decays_all = options->decay_all_weights};
    if (!kind->takes_optim_args && options->optim_args && *options->optim_args)
        return yk_fail(YOKE_EUNSUPPORTED, "--optim_args applies only to --optim sgd; remove it");
    YK_TRY(kind->configure(optimizer, options));
    for (size_t i = YK_OPTION_adam_beta1; i <= YK_OPTION_adam_epsilon; i++)
        if (!kind->takes_adam_options && yk_option_is_changed(options, i))
            yk_log_warning("--%s has no effect with --optim %s", yoke_option_at(NULL, i)->name,
                           options->optim);
    optimizer->state_size = yk_goes_by_tensor(optimizer)
                                ? place_tensors(optimizer, NULL)
                                : optimizer->array_count * model->parallel->layout.updated_size;
    return kind->needs_whole_tensors ? measure_whole_tensors(optimizer) : YOKE_OK;
}

const char *yk_optimizer_name(const yk_optimizer *optimizer)
{
    return optimizer->name;
}

size_t yk_optimizer_size(const yk_optimizer *optimizer)
{
    const int64_t grad_size = optimizer->model->parallel->layout.grad_size;
    return (size_t)(grad_size + optimizer->state_size + optimizer->scratch_size) * sizeof(float);
}

/* An earlier try may have got some of it. */
static int allocate_on_host(yk_optimizer *optimizer)
{
    const yoke_model *model = optimizer->model;
    /* Among several ranks, a gradient also gets what the others have looked up. */
    const bool tracks_idle = model->device->is_host && model->rank->count == 1;
    if (!optimizer->stale_grads)
        optimizer->stale_grads = yk_alloc(model->params.list.count, sizeof(bool));
    if (!optimizer->state_at)
        optimizer->state_at = yk_alloc(model->catalog.tensors.count, sizeof(int64_t));
    if (!optimizer->idle_blocks && tracks_idle)
        optimizer->idle_blocks = yk_alloc(yk_idle_flag_count(optimizer), sizeof(bool));
    if (!optimizer->stale_grads || !optimizer->state_at || (tracks_idle && !optimizer->idle_blocks))
        return YOKE_ENOMEM;
    if (yk_goes_by_tensor(optimizer))
        place_tensors(optimizer, optimizer->state_at);
    return YOKE_OK;
}

int yk_optimizer_allocate(yk_optimizer *optimizer)
{
    const yoke_model *model = optimizer->model;
    YK_TRY(allocate_on_host(optimizer));
    optimizer->grads = yk_device_alloc(model->device, yk_optimizer_size(optimizer),
                                       "gradients and the optimizer's state");
    if (!optimizer->grads)
        return YOKE_ENOMEM;
    optimizer->state = optimizer->grads + model->parallel->layout.grad_size;
    optimizer->scratch = optimizer->state + optimizer->state_size;
    return YOKE_OK;
}

void yk_optimizer_free(yk_optimizer *optimizer)
{
    if (optimizer->grads) {
        yk_abandon_gradient_sync(optimizer->model->parallel);
        yk_device_release(optimizer->model->device, optimizer->grads, yk_optimizer_size(optimizer));
    }
    free(optimizer->stale_grads);
    free(optimizer->idle_blocks);
    free(optimizer->state_at);
    free(optimizer->rates);
    free(optimizer->missed_updates);
    *optimizer = (yk_optimizer){0};
}

int yk_optimizer_sync_grads(yk_optimizer *optimizer)
{
    return yk_finish_gradient_sync(optimizer->model->parallel, optimizer->grads,
                                   optimizer->stale_grads);
}

void yk_optimizer_add_grad_squares(const yk_optimizer *optimizer, double *total)
{
    yk_add_grad_squares(optimizer->model->parallel, optimizer->grads, optimizer->idle_blocks,
                        total);
}

void yk_optimizer_zero_grads(yk_optimizer *optimizer)
{
    const yoke_model *model = optimizer->model;
    yk_abandon_gradient_sync(model->parallel);
    model->device->backend->zero(model->device, optimizer->grads,
                                 (size_t)model->parallel->layout.grad_size * sizeof(float));
}

int yk_optimizer_check_state(const yk_optimizer *optimizer)
{
    if (optimizer->is_stashed)
        return yk_fail(YOKE_EINVALID, "this trainer's optimizer has moved into a stash; go on with "
                                      "a new trainer, and yoke_trainer_unstash()");
    return YOKE_OK;
}
