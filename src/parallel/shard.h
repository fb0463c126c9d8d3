/* The parts of a bucket's weights, gradient or optimizer state that lie on this rank. */
#ifndef YK_PARALLEL_SHARD_H
#define YK_PARALLEL_SHARD_H

#include "parallel/parallel.h"

/* Elements `first` to `first + count` of some numbering, which lie at `data` on the device. */
typedef struct {
    void *data;
    yk_dtype dtype;
    int64_t first, count;
} yk_shard;

/* Its part within that range, which may be empty. */
yk_shard yk_shard_within(yk_shard shard, int64_t first, int64_t count);

/* The bucket's master weights that this rank has at all times. */
yk_shard yk_resident_shard(const yk_parallel *parallel, const yk_bucket *bucket);

/* The elements that this rank updates, in a buffer that has the first of them at `data`. */
yk_shard yk_updated_shard(const yk_bucket *bucket, float *data);

/* Narrows a shard of the bucket to the elements that this rank owns. Owned ranges do not overlap,
 * so a norm summed over ranks counts each element once. */
yk_shard yk_owned_shard(const yk_parallel *parallel, const yk_bucket *bucket, yk_shard shard);

#endif
