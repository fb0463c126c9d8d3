#include "autograd/gradients.h"

void yk_clear_if_stale(const yk_params *params, float *grads, bool *stale, const yk_param *param)
{
    if (!stale[param->index])
        return;
    params->device->backend->zero(params->device, grads + param->grad_at,
                                  (size_t)param->size * sizeof *grads);
    stale[param->index] = false;
}
