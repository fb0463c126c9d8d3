#include "backend/fused.h"

void yk_run_add_norm(yk_device *device, const yk_add_norm_args *args)
{
    const yk_backend *backend = device->backend;
    if (backend->add_norm && !device->unfused) {
        backend->add_norm(device, args);
        return;
    }
    backend->dropout_add(device, &args->add);
    backend->norm(device, &args->norm);
}

void yk_run_add_norm_backward(yk_device *device, const yk_add_norm_backward_args *args)
{
    const yk_backend *backend = device->backend;
    const yk_dropout_add_args *branch = &args->branch;
    if (backend->add_norm_backward && !device->unfused) {
        backend->add_norm_backward(device, args);
        return;
    }
    backend->norm_backward(device, &args->norm);
    backend->dropout_add(device, branch);
    if (args->branch_sums)
        backend->deferred_column_sum(device, &(yk_column_sum_args){.sums = args->branch_sums,
                                                                   .x = branch->out,
                                                                   .rows = branch->rows,
                                                                   .cols = branch->cols});
}

void yk_run_activation_sum(yk_device *device, const yk_activation_sum_args *args)
{
    const yk_backend *backend = device->backend;
    const yk_activation_args *activation = &args->activation;
    if (backend->activation_sum && !device->unfused) {
        backend->activation_sum(device, args);
        return;
    }
    backend->activation(device, activation);
    backend->deferred_column_sum(device, &(yk_column_sum_args){.sums = args->sums,
                                                               .x = activation->out,
                                                               .rows = activation->rows,
                                                               .cols = activation->cols});
}
