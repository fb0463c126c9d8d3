#include "parallel/shard.h"

yk_shard yk_shard_within(yk_shard shard, int64_t first, int64_t count)
{
    const int64_t start = YK_MAX(shard.first, first);
    const int64_t end = YK_MIN(shard.first + shard.count, first + count);
    if (end <= start)
        return (yk_shard){.dtype = shard.dtype, .first = first};
    return (yk_shard){
        .data = (char *)shard.data + (size_t)(start - shard.first) * yk_dtype_size(shard.dtype),
        .dtype = shard.dtype,
        .first = start,
        .count = end - start,
    };
}

yk_shard yk_resident_shard(const yk_parallel *parallel, const yk_bucket *bucket)
{
    return (yk_shard){
        .data = parallel->params->memory + bucket->resident_at,
        .dtype = bucket->dtype,
        .first = bucket->first + bucket->resident.first,
        .count = bucket->resident.count,
    };
}

yk_shard yk_updated_shard(const yk_bucket *bucket, float *data)
{
    return (yk_shard){
        .data = data,
        .dtype = YK_F32,
        .first = bucket->first + bucket->updated.first,
        .count = bucket->updated.count,
    };
}

/* Of the stages that hold a bucket, the first owns it. */
yk_shard yk_owned_shard(const yk_parallel *parallel, const yk_bucket *bucket, yk_shard shard)
{
    const yk_strategy *strategy = &parallel->strategy;
    const yk_range part =
        yk_part_of(bucket->size, bucket->owner, strategy->replica, strategy->replicas);
    return yk_shard_within(shard, bucket->first + part.first,
                           bucket->stage == strategy->stage ? part.count : 0);
}
