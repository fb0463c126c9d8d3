#include "comm/rank.h"

#include <string.h>

#include "backend/device.h"
#include "base/system.h"

static yk_rank lone = {.count = 1, .local_count = 1, .threads = 1, .gpu = YK_ANY_DEVICE};
static _Thread_local yk_rank *current = &lone;

yk_rank *yk_this_rank(void)
{
    return current;
}

void yk_become_rank(yk_rank *rank)
{
    current = rank;
}

yk_rank *yk_lone_rank(void)
{
    return &lone;
}

int yoke_rank(void)
{
    return current->index;
}

int yoke_local_rank(void)
{
    return current->local_index;
}

int yoke_rank_count(void)
{
    return current->count;
}

bool yk_is_asked(const yk_rank *rank, const char *backend)
{
    return rank->backend && !strcmp(rank->backend, backend);
}

bool yk_is_on_one_host(const yk_rank *rank, yk_group group)
{
    for (int i = 1; i < group.count; i++)
        if (strcmp(rank->placements[yk_group_rank(group, i)].host.text,
                   rank->placements[group.first].host.text) != 0)
            return false;
    return true;
}

static int exchange(yk_rank *rank, yk_header header, const char *topic, const void *own)
{
    double start = yk_seconds();
    snprintf(header.topic, sizeof header.topic, "%s", topic);
    int status = yk_control_connection_exchange(rank->control, header, own, &rank->reply);
    rank->seconds += yk_seconds() - start;
    return status;
}

/* Leaves `expected` bytes at `*bytes`, until the next exchange. */
static int share(yk_rank *rank, yk_group group, const char *topic, const void *own, size_t size,
                 size_t expected, const char **bytes)
{
    size_t sizes = (size_t)group.count * sizeof(uint64_t);
    YK_TRY(exchange(rank, (yk_header){.kind = YK_SHARE, .group = group, .size = size}, topic, own));
    *bytes = rank->reply.items + sizes;
    if (rank->reply.count != sizes + expected)
        return yk_fail(YOKE_EINVALID, "the ranks gave different sizes while %s", topic);
    return YOKE_OK;
}

int yk_share(yk_rank *rank, yk_group group, const char *topic, const void *own, size_t size,
             void *all)
{
    const char *bytes = own;
    if (group.count > 1)
        YK_TRY(share(rank, group, topic, own, size, size * (size_t)group.count, &bytes));
    if (size)
        memmove(all, bytes, size * (size_t)group.count);
    return YOKE_OK;
}

int yk_broadcast(yk_rank *rank, yk_group group, const char *topic, int from, void *data,
                 size_t size)
{
    const char *bytes;
    if (group.count == 1)
        return YOKE_OK;
    size_t given = yk_member_of(rank, group) == from ? size : 0;
    YK_TRY(share(rank, group, topic, data, given, size, &bytes));
    memcpy(data, bytes, size);
    return YOKE_OK;
}

int yk_join(yk_rank *rank, yk_group group, const char *topic, bool to_first, const void *own,
            size_t size, yk_bytes *joined)
{
    joined->count = 0;
    if (group.count == 1)
        return yk_list_append(joined, own, size);
    const yk_header header = {
        .kind = to_first ? YK_COLLECT : YK_SHARE, .group = group, .size = size};
    YK_TRY(exchange(rank, header, topic, own));
    size_t sizes = YK_MIN((size_t)group.count * sizeof(uint64_t), rank->reply.count);
    return yk_list_append(joined, rank->reply.items + sizes, rank->reply.count - sizes);
}

int yk_broadcast_text(yk_rank *rank, const char *topic, char **text)
{
    yk_bytes joined = {0};
    size_t size = rank->index == 0 && *text ? strlen(*text) + 1 : 0;
    if (rank->count == 1)
        return YOKE_OK;
    int status = yk_join(rank, yk_everyone(rank), topic, false, *text, size, &joined);
    if (status || !joined.count) {
        free(joined.items);
        joined.items = NULL;
    }
    free(*text);
    *text = joined.items;
    return status;
}

static int reduce(yk_rank *rank, const char *topic, double *values, size_t count, bool adds)
{
    const char *bytes;
    size_t size = count * sizeof *values;
    if (rank->count == 1)
        return YOKE_OK;
    YK_TRY(share(rank, yk_everyone(rank), topic, values, size, size * (size_t)rank->count, &bytes));
    const double *all = (const double *)bytes;
    memcpy(values, all, size);
    for (size_t at = count; at < count * (size_t)rank->count; at++) {
        double *value = &values[at % count];
        *value = adds ? *value + all[at] : YK_MAX(*value, all[at]);
    }
    return YOKE_OK;
}

int yk_sum_over_ranks(yk_rank *rank, const char *topic, double *values, size_t count)
{
    return reduce(rank, topic, values, count, true);
}

int yk_max_over_ranks(yk_rank *rank, const char *topic, double *values, size_t count)
{
    return reduce(rank, topic, values, count, false);
}

int yk_any_rank(yk_rank *rank, const char *topic, bool *flag)
{
    double value = *flag;
    YK_TRY(yk_max_over_ranks(rank, topic, &value, 1));
    *flag = value > 0;
    return YOKE_OK;
}

int yk_wait_for_all(yk_rank *rank, const char *topic)
{
    const yk_header patient = {.kind = YK_SHARE, .value = 1, .group = yk_everyone(rank)};
    return rank->count > 1 ? exchange(rank, patient, topic, NULL) : YOKE_OK;
}

static int compare_facts(json_t *first, json_t *other, int index)
{
    const char *name;
    json_t *value;
    json_object_foreach (first, name, value) {
        if (json_equal(value, json_object_get(other, name)))
            continue;
        YK_AUTO_FREE char *own = yk_json_text(value, JSON_ENCODE_ANY);
        YK_AUTO_FREE char *theirs = yk_json_text(json_object_get(other, name), JSON_ENCODE_ANY);
        return yk_fail(YOKE_EINVALID,
                       "ranks 0 and %d disagree on %s (%.80s and %.80s); start every rank with the "
                       "same options, model and data",
                       index, name, own ? own : "null", theirs ? theirs : "null");
    }
    return YOKE_OK;
}

static int compare_all(const yk_bytes *texts, int count)
{
    const char *text = texts->items;
    json_t *first;
    int status = yk_json_try(text, strlen(text), 0, &first, NULL);
    for (int index = 1; index < count && !status; index++) {
        text += strlen(text) + 1;
        json_t *other;
        status = yk_json_try(text, strlen(text), 0, &other, NULL);
        if (!status)
            status = compare_facts(first, other, index);
        json_decref(other);
    }
    json_decref(first);
    return status;
}

int yk_agree(yk_rank *rank, const char *topic, json_t *facts)
{
    yk_bytes all = {0};
    YK_AUTO_FREE char *text = yk_json_text(facts, JSON_COMPACT);
    json_decref(facts);
    if (!text)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    int status = yk_join(rank, yk_everyone(rank), topic, false, text, strlen(text) + 1, &all);
    if (!status)
        status = compare_all(&all, rank->count);
    free(all.items);
    return status;
}

int yoke_barrier(void)
{
    return yk_share(current, yk_everyone(current), "at a barrier", NULL, 0, NULL);
}

int yoke_gather(const void *own, size_t size, void *all)
{
    return yk_share(current, yk_everyone(current), "gathering", own, size, all);
}

int yoke_once_per_process(yoke_rank_function load, void *user)
{
    yk_rank *rank = current;
    if (rank->count == 1)
        return load(user);
    if (rank->local_index == 0) {
        yk_share_cores(1);
        int status = load(user);
        yk_share_cores(rank->core_sharers);
        YK_TRY(status);
    }
    YK_TRY(yk_wait_for_all(rank, "waiting for its host's first load"));
    if (rank->local_index > 0 && rank->index % rank->threads == 0)
        YK_TRY(load(user));
    return yk_wait_for_all(rank, "waiting for others to load");
}
