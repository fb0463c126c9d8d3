#include "autograd/params.h"

enum { TABLE_ROW_MULTIPLE = 64 };

yk_param *yk_params_add(yk_params *params, yk_param_kind kind, int64_t rows, int64_t cols)
{
    yk_param *param = yk_alloc(1, sizeof *param);
    if (!param || yk_list_push(&params->list, param)) {
        free(param);
        return NULL;
    }
    int64_t padded_rows = kind == YK_TABLE ? yk_round_up(rows, TABLE_ROW_MULTIPLE) : rows;
    *param = (yk_param){
        .kind = kind,
        .rows = rows,
        .cols = cols,
        .padded_rows = padded_rows,
        .size = yk_round_up(padded_rows * cols, YK_ALIGNED_ELEMENTS),
        .index = params->list.count - 1,
        .frozen = kind == YK_CONSTANT,
        .first_section = -1,
    };
    return param;
}

void yk_param_quantize(yk_param *param, const yk_quantized_shape *parts, int count)
{
    for (int i = 0; i < count; i++)
        param->parts[i] = parts[i];
    param->part_count = count;
    const size_t words = yk_part_offset(param, count) / sizeof(float);
    param->size = yk_round_up((int64_t)words, YK_ALIGNED_ELEMENTS);
}

size_t yk_part_offset(const yk_param *param, int part)
{
    size_t bytes = 0;
    for (int i = 0; i < part; i++)
        bytes += yk_quantized_size(param->parts[i]);
    return bytes;
}

void yk_param_narrow(yk_param *param, yk_dtype dtype)
{
    param->narrow_dtype = dtype;
}

int yk_params_allocate(yk_params *params)
{
    params->memory = yk_device_alloc(params->device, params->bytes, "the weights");
    return params->memory ? YOKE_OK : YOKE_ENOMEM;
}

void yk_params_free(yk_params *params)
{
    if (params->memory)
        yk_device_release(params->device, params->memory, params->bytes);
    for (size_t i = 0; i < params->list.count; i++) {
        free(params->list.items[i]->values);
        free(params->list.items[i]);
    }
    free(params->list.items);
}
