#include "autograd/gradients.h"

void yk_mark_grads_stale(const yk_params *params, bool *stale)
{
    for (size_t i = 0; i < params->list.count; i++)
        stale[i] = yk_may_go_stale(yk_bucket_of(params, params->list.items[i]));
}

void yk_clear_if_stale(const yk_params *params, float *grads, bool *stale, const yk_param *param)
{
    if (!stale[param->index])
        return;
    const yk_bucket *bucket = yk_bucket_of(params, param);
    params->device->backend->zero(params->device,
                                  grads + bucket->grad_at + (param->offset - bucket->first),
                                  (size_t)param->size * sizeof *grads);
    stale[param->index] = false;
}

void yk_clear_stale_grads(const yk_params *params, float *grads, bool *stale, int first_section)
{
    for (size_t i = 0; i < params->list.count; i++)
        if (yk_bucket_of(params, params->list.items[i])->section >= first_section)
            yk_clear_if_stale(params, grads, stale, params->list.items[i]);
}
