#include "parallel/fetch.h"

enum { MOST_AT_ONCE = 1 << 20 };

#define TOPIC "saving"

typedef struct {
    int64_t key, first, count; /* the last has a count of 0 */
} request;

static yk_shard weights_of(const void *user, size_t key, bool spoken)
{
    const yk_params *params = user;
    const yk_bucket *bucket = &params->buckets.items[key];
    const yk_shard kept = yk_kept_weights(params, bucket);
    return spoken ? yk_owned_shard(params, bucket, kept) : kept;
}

yk_holdings yk_weight_holdings(const yoke_model *model)
{
    return (yk_holdings){model, weights_of, &model->params};
}

static int download(yk_device *device, yk_shard from, float *out)
{
    size_t count = (size_t)from.count;
    YK_AUTO_FREE uint16_t *halves = NULL;
    if (!count)
        return YOKE_OK;
    if (from.dtype != YK_F32 && !(halves = yk_alloc(count, sizeof *halves)))
        return YOKE_ENOMEM;
    device->backend->download(device, halves ? (void *)halves : out, from.data,
                              count * yk_dtype_size(from.dtype));
    if (halves)
        yk_convert(out, YK_F32, halves, from.dtype, count);
    return yk_device_status(device);
}

/* The ranks' parts are in the order of the ranks, so they only need joining. */
static int answer(yk_holdings h, request asked, float *room, yk_bytes *joined)
{
    yk_rank *rank = h.model->rank;
    const yk_shard own =
        yk_shard_within(h.shard_of(h.user, (size_t)asked.key, true), asked.first, asked.count);
    YK_TRY(download(h.model->device, own, room));
    return yk_join(rank, yk_everyone(rank), TOPIC, true, room, (size_t)own.count * sizeof *room,
                   joined);
}

static int ask(yk_holdings h, request asked, float *out, yk_bytes *joined)
{
    yk_rank *rank = h.model->rank;
    YK_TRY(yk_broadcast(rank, yk_everyone(rank), TOPIC, 0, &asked, sizeof asked));
    YK_TRY(answer(h, asked, out, joined));
    if (!joined->items || joined->count != (size_t)asked.count * sizeof *out)
        return yk_fail(YOKE_EINVALID, "the ranks are saving different models");
    memcpy(out, joined->items, joined->count);
    return YOKE_OK;
}

int yk_fetch(yk_holdings holdings, size_t key, int64_t first, int64_t count, float *out)
{
    const yk_shard own =
        yk_shard_within(holdings.shard_of(holdings.user, key, false), first, count);
    if (own.count == count)
        return download(holdings.model->device, own, out);
    yk_bytes joined = {0};
    int status = YOKE_OK;
    for (int64_t done = 0; done < count && !status; done += MOST_AT_ONCE)
        status =
            ask(holdings, (request){(int64_t)key, first + done, YK_MIN(MOST_AT_ONCE, count - done)},
                out + done, &joined);
    free(joined.items);
    return status;
}

int yk_finish_fetching(yk_holdings holdings)
{
    yk_rank *rank = holdings.model->rank;
    YK_AUTO_FREE float *room = NULL;
    for (;;) {
        request asked = {0};
        yk_bytes nothing = {0};
        YK_TRY(yk_broadcast(rank, yk_everyone(rank), TOPIC, 0, &asked, sizeof asked));
        if (!asked.count)
            return YOKE_OK;
        if (!room && !(room = yk_alloc(MOST_AT_ONCE, sizeof *room)))
            return YOKE_ENOMEM;
        int status = answer(holdings, asked, room, &nothing);
        free(nothing.items);
        YK_TRY(status);
    }
}

/* Every replica comes to the same answer, whether or not this stage holds the bucket. */
static bool is_kept_whole(const yk_bucket *bucket)
{
    return bucket->zero_stage == 0 ||
           (bucket->zero_stage < 3 && !(bucket->has_copy && !bucket->read_as_master));
}

static int join_piece(const yoke_model *model, size_t key, yk_range piece, float *room,
                      yk_bytes *joined)
{
    const yk_params *params = &model->params;
    const yk_bucket *bucket = &params->buckets.items[key];
    bool is_whole = is_kept_whole(bucket);
    yk_shard own = yk_shard_within(weights_of(params, key, !is_whole), piece.first, piece.count);
    if (is_whole && bucket->stage != params->parallelism.stage)
        own.count = 0;
    YK_TRY(download(model->device, own, room));
    YK_TRY(yk_join(model->rank, is_whole ? yk_stages_of(model) : yk_everyone(model->rank),
                   "reading weights", false, room, (size_t)own.count * sizeof *room, joined));
    return joined->count == (size_t)piece.count * sizeof *room
               ? YOKE_OK
               : yk_fail(YOKE_EINVALID, "the ranks are reading different tensors");
}

int yk_fetch_for_all(const yoke_model *model, size_t bucket, int64_t first, int64_t count,
                     float *out)
{
    const yk_params *params = &model->params;
    if (params->parallelism.stages == 1 && is_kept_whole(&params->buckets.items[bucket]))
        return out ? yk_fetch(yk_weight_holdings(model), bucket, first, count, out) : YOKE_OK;
    YK_AUTO_FREE float *room = yk_alloc((size_t)YK_MIN(count, MOST_AT_ONCE), sizeof *room);
    yk_bytes joined = {0};
    int status = room ? YOKE_OK : YOKE_ENOMEM;
    for (int64_t done = 0; done < count && !status; done += MOST_AT_ONCE) {
        status =
            join_piece(model, bucket, (yk_range){first + done, YK_MIN(MOST_AT_ONCE, count - done)},
                       room, &joined);
        if (!status && out && joined.items)
            memcpy(out + done, joined.items, joined.count);
    }
    free(joined.items);
    return status;
}
