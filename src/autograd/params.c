#include "autograd/params.h"

#include <string.h>

enum { TABLE_ROW_MULTIPLE = 64 };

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
                        .size = yk_round_up(padded_rows * cols, YK_ALIGNED_ELEMENTS),
                        .frozen = kind == YK_CONSTANT,
                        .first_section = -1,
                        .index = params->list.count - 1};
    return param;
}

int yk_params_allocate(yk_params *params)
{
    yk_device *device = params->device;
    if (!(params->memory = yk_device_alloc(device, params->bytes, "the weights")))
        return YOKE_ENOMEM;
    for (size_t i = 0; i < params->list.count && !device->is_dry_run; i++) {
        const yk_param *param = params->list.items[i];
        const yk_shard to = yk_shard_within(yk_kept_weights(params, yk_bucket_of(params, param)),
                                            param->offset, param->cols);
        if (param->values && to.count)
            device->backend->upload(device, to.data, param->values,
                                    (size_t)to.count * sizeof(float));
    }
    return YOKE_OK;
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
    free(params->buckets.items);
}

yk_shard yk_shard_within(yk_shard shard, int64_t first, int64_t count)
{
    int64_t start = YK_MAX(shard.first, first),
            end = YK_MIN(shard.first + shard.count, first + count);
    if (end <= start)
        return (yk_shard){NULL, shard.dtype, first, 0};
    return (yk_shard){(char *)shard.data +
                          (size_t)(start - shard.first) * yk_dtype_size(shard.dtype),
                      shard.dtype, start, end - start};
}

yk_shard yk_kept_weights(const yk_params *params, const yk_bucket *bucket)
{
    return (yk_shard){params->memory + bucket->kept_at, bucket->dtype,
                      bucket->first + bucket->kept.first, bucket->kept.count};
}

yk_shard yk_owned_shard(const yk_params *params, const yk_bucket *bucket, yk_shard shard)
{
    const yk_parallelism *s = &params->parallelism;
    yk_range part = yk_part_of(bucket->size, bucket->owner, s->replica, s->replicas);
    return yk_shard_within(shard, bucket->first + part.first,
                           bucket->stage == s->stage ? part.count : 0);
}
