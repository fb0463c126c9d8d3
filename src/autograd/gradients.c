#include "autograd/gradients.h"

void yk_clear_if_stale(const yk_params *params, float *grads, bool *stale, const yk_param *param)
{
    if (!stale[param->index])
        return;
    params->device->backend->zero(params->device, grads + param->grad_at,
                                  (size_t)param->size * sizeof *grads);
    stale[param->index] = false;
}

void yk_wake_row(bool *idle, const yk_param *table, int64_t row)
{
    const int64_t first = table->grad_at + row * table->cols, end = first + table->cols;
    for (int64_t block = first / YK_UPDATE_BLOCK; block * YK_UPDATE_BLOCK < end; block++)
        idle[block] = false;
}
