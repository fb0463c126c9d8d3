#include <string.h>

#include "comm/transport.h"

enum { MOST_BYTES = 1 << 20 };

typedef struct {
    yk_transport base;
    yk_group group;
    int channel;
    yk_bytes reply;
} relay;

static int exchange(relay *r, yk_message_kind kind, const void *own, int64_t size)
{
    const yk_header header = {.kind = kind,
                              .channel = r->channel,
                              .group = r->group,
                              .topic = "exchanging tensors",
                              .size = (uint64_t)size};
    return yk_control_connection_exchange(r->base.control, header, own, &r->reply);
}

static int sum_all(relay *r, char *data, int64_t size)
{
    for (int64_t done = 0; done < size; done += MOST_BYTES) {
        YK_TRY(exchange(r, YK_ADD, data + done, YK_MIN(MOST_BYTES, size - done)));
        memcpy(data + done, r->reply.items, r->reply.count);
    }
    return YOKE_OK;
}

/* In bytes: the next of a member's part, from `done` on. */
static yk_range piece_of(const relay *r, const yk_collective *job, int member, int64_t done)
{
    int64_t width = (int64_t)yk_dtype_size(job->dtype);
    yk_range part = yk_part_of(job->count, job->owner, member, r->base.members);
    int64_t skipped = YK_MIN(done, part.count * width);
    return (yk_range){part.first * width + skipped,
                      YK_MIN(MOST_BYTES, part.count * width - skipped)};
}

static int gather_parts(relay *r, const yk_collective *job)
{
    char *data = job->data;
    for (int64_t done = 0;; done += MOST_BYTES) {
        size_t size = (size_t)r->base.members * sizeof(uint64_t), at = size;
        for (int from = 0; from < r->base.members; from++)
            size += (size_t)piece_of(r, job, from, done).count;
        if (size == at)
            return YOKE_OK;
        yk_range own = piece_of(r, job, r->base.member, done);
        YK_TRY(exchange(r, YK_SHARE, data + own.first, own.count));
        if (r->reply.count != size)
            return yk_fail(YOKE_EINVALID, "the ranks gave tensors of different sizes");
        for (int from = 0; from < r->base.members; from++) {
            yk_range piece = piece_of(r, job, from, done);
            memcpy(data + piece.first, r->reply.items + at, (size_t)piece.count);
            at += (size_t)piece.count;
        }
    }
}

static int run(yk_transport *transport, const yk_collective *job)
{
    relay *r = (relay *)transport;
    return job->kind == YK_GATHER_PARTS
               ? gather_parts(r, job)
               : sum_all(r, job->data, job->count * (int64_t)sizeof(float));
}

static void release(yk_transport *transport)
{
    free(((relay *)transport)->reply.items);
    free(transport);
}

int yk_relay_open(yk_transport **out, yk_rank *rank, yk_group group)
{
    relay *r = yk_alloc(1, sizeof *r);
    if (!r)
        return YOKE_ENOMEM;
    *r = (relay){{"sockets through rank 0", rank->control, yk_member_of(rank, group), group.count,
                  run, release},
                 group,
                 .channel = rank->channels};
    *out = &r->base;
    return YOKE_OK;
}
