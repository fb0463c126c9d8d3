#include "autograd/params.h"

#include <string.h>

enum { TABLE_ROW_MULTIPLE = 64, ALIGNED_ELEMENTS = YK_DEVICE_ALIGNMENT / 2 };

yk_param *yk_params_add(yk_params *params, yk_param_kind kind, int64_t rows, int64_t cols)
{
    yk_param *param = yk_alloc(1, sizeof *param);
    if (!param || yk_list_push(&params->list, param)) {
        free(param);
        return NULL;
    }
    int64_t padded_rows = kind == YK_TABLE ? yk_round_up(rows, TABLE_ROW_MULTIPLE) : rows;
    *param = (yk_param){kind,
                        rows,
                        cols,
                        padded_rows,
                        .size = yk_round_up(padded_rows * cols, ALIGNED_ELEMENTS),
                        .frozen = kind == YK_CONSTANT};
    return param;
}

enum { TRAINED, FROZEN_IN_FP32, FROZEN_IN_16_BITS, REGIONS };

static int region_of(const yk_param *param, yk_dtype dtype)
{
    bool is_matrix = param->kind != YK_BIAS && param->kind != YK_GAIN && param->kind != YK_CONSTANT;
    return !param->frozen                 ? TRAINED
           : is_matrix && dtype != YK_F32 ? FROZEN_IN_16_BITS
                                          : FROZEN_IN_FP32;
}

static int by_offset(const void *left, const void *right)
{
    const yk_param *a = *(yk_param *const *)left, *b = *(yk_param *const *)right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void lay_out(yk_params *params)
{
    int64_t *ends[REGIONS] = {&params->trained_size, &params->master_size, &params->size}, used = 0;
    for (int region = 0; region < REGIONS; region++) {
        for (size_t i = 0; i < params->list.count; i++) {
            yk_param *param = params->list.items[i];
            if (region_of(param, params->dtype) == region) {
                param->offset = used;
                used += param->size;
            }
        }
        *ends[region] = used;
    }
    qsort(params->list.items, params->list.count, sizeof(yk_param *), by_offset);
}

static size_t master_bytes(const yk_params *params)
{
    return (size_t)params->master_size * sizeof(float);
}

static size_t working_bytes(const yk_params *params)
{
    return params->dtype == YK_F32 ? 0 : (size_t)params->size * yk_dtype_size(params->dtype);
}

size_t yk_params_bytes(const yk_params *params)
{
    return master_bytes(params) + working_bytes(params);
}

int yk_params_allocate(yk_params *params, yk_device *device, yk_dtype dtype)
{
    params->device = device;
    params->dtype = dtype;
    lay_out(params);
    params->working = params->weights =
        yk_device_alloc(device, master_bytes(params), "the weights");
    if (params->weights && dtype != YK_F32)
        params->working = yk_device_alloc(device, working_bytes(params), "the 16-bit weights");
    if (!params->working)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < params->list.count; i++) {
        const yk_param *param = params->list.items[i];
        if (param->values && !device->rehearses)
            device->backend->upload(device, params->weights + param->offset, param->values,
                                    (size_t)param->cols * sizeof(float));
    }
    return YOKE_OK;
}

void yk_params_refresh(yk_params *params)
{
    yk_copy_args copy = {.out = {params->working, params->dtype, params->master_size},
                         .x = {params->weights, YK_F32, params->master_size},
                         .rows = 1,
                         .cols = params->master_size};
    if (params->dtype != YK_F32)
        params->device->backend->copy(params->device, &copy);
}

void yk_params_free(yk_params *params)
{
    yk_device *device = params->device;
    if (device && params->dtype != YK_F32)
        yk_device_release(device, params->working, working_bytes(params));
    if (device)
        yk_device_release(device, params->weights, master_bytes(params));
    for (size_t i = 0; i < params->list.count; i++) {
        free(params->list.items[i]->values);
        free(params->list.items[i]);
    }
    free(params->list.items);
}
