#include "parallel/fetch.h"

#include <string.h>

enum { MOST_AT_ONCE = 1 << 20 };

#define TOPIC "saving"

typedef struct {
    int64_t key, first, count; /* the last has a count of 0 */
} request;

static int download(yk_device *device, yk_shard from, float *out)
{
    const size_t count = (size_t)from.count, bytes = count * yk_dtype_size(from.dtype);
    if (!count)
        return YOKE_OK;
    if (from.dtype == YK_F32) {
        device->backend->download(device, out, from.data, bytes);
        return yk_device_status(device);
    }
    YK_AUTO_FREE uint16_t *halves = yk_alloc(count, sizeof *halves);
    if (!halves)
        return YOKE_ENOMEM;
    device->backend->download(device, halves, from.data, bytes);
    yk_convert(out, YK_F32, halves, from.dtype, count);
    return yk_device_status(device);
}

/* Owned shards are in the order of the ranks, so they only need concatenating. */
static int answer(yk_sharded arrays, request asked, float *buffer, yk_bytes *joined)
{
    yk_rank *rank = arrays.parallel->rank;
    const yk_shard owned = yk_shard_within(arrays.shard_of(arrays.user, (size_t)asked.key, true),
                                           asked.first, asked.count);
    YK_TRY(download(arrays.parallel->params->device, owned, buffer));
    return yk_join(rank, yk_everyone(rank), TOPIC, true, buffer,
                   (size_t)owned.count * sizeof *buffer, joined);
}

static int ask(yk_sharded arrays, request asked, float *out, yk_bytes *joined)
{
    yk_rank *rank = arrays.parallel->rank;
    YK_TRY(yk_broadcast(rank, yk_everyone(rank), TOPIC, 0, &asked, sizeof asked));
    YK_TRY(answer(arrays, asked, out, joined));
    if (!joined->items || joined->count != (size_t)asked.count * sizeof *out)
        return yk_fail(YOKE_EINVALID, "the ranks are saving different models");
    memcpy(out, joined->items, joined->count);
    return YOKE_OK;
}

int yk_fetch(yk_sharded arrays, size_t key, int64_t first, int64_t count, float *out)
{
    const yk_shard local = yk_shard_within(arrays.shard_of(arrays.user, key, false), first, count);
    if (local.count == count)
        return download(arrays.parallel->params->device, local, out);
    yk_bytes joined = {0};
    int status = YOKE_OK;
    for (int64_t done = 0; done < count && !status; done += MOST_AT_ONCE) {
        const request piece = {
            .key = (int64_t)key,
            .first = first + done,
            .count = YK_MIN(MOST_AT_ONCE, count - done),
        };
        status = ask(arrays, piece, out + done, &joined);
    }
    free(joined.items);
    return status;
}

int yk_finish_fetching(yk_sharded arrays)
{
    yk_rank *rank = arrays.parallel->rank;
    YK_AUTO_FREE float *buffer = NULL;
    for (;;) {
        request asked = {0};
        YK_TRY(yk_broadcast(rank, yk_everyone(rank), TOPIC, 0, &asked, sizeof asked));
        if (!asked.count)
            return YOKE_OK;
        if (!buffer)
            buffer = yk_alloc(MOST_AT_ONCE, sizeof *buffer);
        if (!buffer)
            return YOKE_ENOMEM;
        yk_bytes nothing = {0};
        int status = answer(arrays, asked, buffer, &nothing);
        free(nothing.items);
        YK_TRY(status);
    }
}

/* The key of weights is their bucket's index. */
static yk_shard weights_of(const void *user, size_t key, bool only_owned)
{
    const yk_parallel *parallel = user;
    const yk_bucket *bucket = &parallel->layout.buckets.items[key];
    const yk_shard resident = yk_resident_shard(parallel, bucket);
    return only_owned ? yk_owned_shard(parallel, bucket, resident) : resident;
}

static yk_sharded all_weights(const yk_parallel *parallel)
{
    return (yk_sharded){.parallel = parallel, .shard_of = weights_of, .user = parallel};
}

int yk_fetch_weights(const yk_parallel *parallel, const yk_param *param, int64_t first,
                     int64_t count, float *out)
{
    const yk_param_position position = parallel->layout.positions.items[param->index];
    return yk_fetch(all_weights(parallel), position.bucket, position.first + first, count, out);
}

int yk_finish_fetching_weights(const yk_parallel *parallel)
{
    return yk_finish_fetching(all_weights(parallel));
}

int yk_fetch_trained_weights(const yk_parallel *parallel, float *out)
{
    for (size_t i = 0; i < parallel->layout.trained_buckets && parallel->rank->index == 0; i++) {
        const yk_bucket *bucket = &parallel->layout.buckets.items[i];
        YK_TRY(
            yk_fetch(all_weights(parallel), i, bucket->first, bucket->size, out + bucket->first));
    }
    return yk_finish_fetching_weights(parallel);
}

/* Whether each replica has all of the bucket's master weights. Every rank comes to the same answer,
 * whether or not its stage holds the bucket. */
static bool is_replicated(const yk_bucket *bucket)
{
    return bucket->zero_stage == 0 || (bucket->zero_stage < 3 && !yk_is_read_as_copy_only(bucket));
}

/* Replicated weights need only the stages of this replica. */
static int join_piece(const yk_parallel *parallel, size_t key, yk_range piece, float *buffer,
                      yk_bytes *joined)
{
    const yk_bucket *bucket = &parallel->layout.buckets.items[key];
    const bool is_whole = is_replicated(bucket);
    yk_shard own = yk_shard_within(weights_of(parallel, key, !is_whole), piece.first, piece.count);
    if (is_whole && bucket->stage != parallel->strategy.stage)
        own.count = 0;
    YK_TRY(download(parallel->params->device, own, buffer));
    YK_TRY(yk_join(parallel->rank, is_whole ? yk_stages_of(parallel) : yk_everyone(parallel->rank),
                   "reading weights", false, buffer, (size_t)own.count * sizeof *buffer, joined));
    return joined->count == (size_t)piece.count * sizeof *buffer
               ? YOKE_OK
               : yk_fail(YOKE_EINVALID, "the ranks are reading different tensors");
}

int yk_fetch_weights_for_all(const yk_parallel *parallel, const yk_param *param, int64_t first,
                             int64_t count, float *out)
{
    if (parallel->strategy.stages == 1 && is_replicated(yk_bucket_of(&parallel->layout, param)))
        return out ? yk_fetch_weights(parallel, param, first, count, out) : YOKE_OK;
    const yk_param_position position = parallel->layout.positions.items[param->index];
    YK_AUTO_FREE float *buffer = yk_alloc((size_t)YK_MIN(count, MOST_AT_ONCE), sizeof *buffer);
    yk_bytes joined = {0};
    int status = buffer ? YOKE_OK : YOKE_ENOMEM;
    for (int64_t done = 0; done < count && !status; done += MOST_AT_ONCE) {
        const yk_range piece = {
            .first = position.first + first + done,
            .count = YK_MIN(MOST_AT_ONCE, count - done),
        };
        status = join_piece(parallel, position.bucket, piece, buffer, &joined);
        if (!status && out && joined.items)
            memcpy(out + done, joined.items, joined.count);
    }
    free(joined.items);
    return status;
}
