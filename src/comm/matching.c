/* Brings the sides of an exchange together. */
#include <string.h>

#include "comm/coordinator_state.h"

static yk_message *side_of(const yk_peer *caller, int channel)
{
    for (size_t i = 0; caller && i < caller->pending.count; i++)
        if (caller->pending.items[i].header.channel == channel)
            return &caller->pending.items[i];
    return NULL;
}

static yk_message *member_side(const yk_coordinator_state *state, yk_header asked, int member)
{
    yk_message *side = side_of(state->ranks[yk_group_rank(asked.group, member)], asked.channel);
    bool is_there = side && side->header.magic &&
                    !memcmp(&side->header.group, &asked.group, sizeof asked.group);
    return is_there ? side : NULL;
}

/* The two buffers change places, so that neither is allocated again. */
static int keep_side(yk_peer *from)
{
    yk_message *side = side_of(from, from->incoming.header.channel);
    if (!side) {
        YK_TRY(yk_list_push(&from->pending, (yk_message){0}));
        side = &from->pending.items[from->pending.count - 1];
    }
    const yk_bytes spare = side->body;
    *side = from->incoming;
    from->incoming.body = spare;
    return YOKE_OK;
}

static int add_sides(yk_coordinator_state *state, yk_header asked)
{
    YK_TRY(yk_list_append(&state->reply, member_side(state, asked, 0)->body.items, asked.size));
    for (int member = 1; member < asked.group.count; member++) {
        float *sum = (float *)state->reply.items;
        const float *more = (const float *)member_side(state, asked, member)->body.items;
#pragma omp simd
        for (size_t i = 0; i < asked.size / sizeof *sum; i++)
            sum[i] += more[i];
    }
    return YOKE_OK;
}

static int join_sides(yk_coordinator_state *state, yk_header asked)
{
    for (int i = 0; i < asked.group.count; i++)
        YK_TRY(yk_list_append(&state->reply, &member_side(state, asked, i)->header.size,
                              sizeof asked.size));
    for (int i = 0; i < asked.group.count; i++) {
        const yk_bytes *body = &member_side(state, asked, i)->body;
        YK_TRY(yk_list_append(&state->reply, body->items, body->count));
    }
    return YOKE_OK;
}

static bool are_in_step(yk_coordinator_state *state, yk_header asked, int rank)
{
    for (int i = 0; i < asked.group.count; i++) {
        const yk_header other = member_side(state, asked, i)->header;
        if (other.kind != asked.kind || strcmp(other.topic, asked.topic) != 0 ||
            (asked.kind == YK_ADD && other.size != asked.size)) {
            yk_fail_job(state,
                        "rank %d is %s while rank %d is %s; every rank must make the same calls",
                        rank, asked.topic, yk_group_rank(asked.group, i), other.topic);
            return false;
        }
    }
    return true;
}

static bool is_valid(yk_group group, int ranks)
{
    return group.first >= 0 && group.stride > 0 && group.count > 0 &&
           group.first + (int64_t)(group.count - 1) * group.stride < ranks;
}

void yk_match_exchange(yk_coordinator_state *state, yk_peer *from)
{
    const yk_header asked = from->incoming.header;
    if (!is_valid(asked.group, state->count) || keep_side(from)) {
        yk_fail_job(state, "rank 0 cannot take a message from rank %d", from->rank);
        return;
    }
    for (int i = 0; i < asked.group.count; i++)
        if (!member_side(state, asked, i))
            return;
    if (!are_in_step(state, asked, from->rank))
        return;
    state->reply.count = 0;
    if ((asked.kind == YK_ADD ? add_sides : join_sides)(state, asked)) {
        yk_fail_job(state, "rank 0 is out of memory");
        return;
    }
    for (int i = 0; i < asked.group.count; i++) {
        size_t size = asked.kind == YK_COLLECT && i > 0 ? 0 : state->reply.count;
        member_side(state, asked, i)->header.magic = 0;
        yk_send_to_peer(state->ranks[yk_group_rank(asked.group, i)],
                        (yk_header){.kind = YK_REPLY, .channel = asked.channel, .size = size},
                        state->reply.items);
    }
    state->is_over |= !strcmp(asked.topic, YK_FAREWELL);
}
