/* The fused kernels of backend/kernels.h on any device: its own if it has them, and otherwise the
 * unfused kernels one after the other. */
#ifndef YK_BACKEND_FUSED_H
#define YK_BACKEND_FUSED_H

#include "backend/backend.h"

/* Unfused, matmul_add needs a matrix for the matmul's result, so its caller runs the two steps. */
static inline bool yk_has_matmul_add(const yk_device *device)
{
    return device->backend->matmul_add && !device->unfused;
}

void yk_run_add_norm(yk_device *device, const yk_add_norm_args *args);
void yk_run_add_norm_backward(yk_device *device, const yk_add_norm_backward_args *args);
void yk_run_activation_sum(yk_device *device, const yk_activation_sum_args *args);

#endif
