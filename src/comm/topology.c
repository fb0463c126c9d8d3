/* What the ranks' devices are to each other. */
#include <string.h>

#include "base/system.h"
#include "comm/comm.h"

typedef char bus_id[sizeof((yk_device *)0)->bus_id];

static bool is_neighbour(const yk_rank *rank, int other)
{
    return other != rank->index &&
           !strcmp(rank->placements[other].host.text, rank->placements[rank->index].host.text);
}

int yk_check_devices(yk_rank *rank, const yk_device *device)
{
    YK_AUTO_FREE bus_id *ids = yk_alloc((size_t)rank->count, sizeof *ids);
    if (!ids)
        return YOKE_ENOMEM;
    YK_TRY(yk_agree(rank, "comparing devices",
                    json_pack("{ss}", "the kind of device", device->backend->name)));
    YK_TRY(yk_share(rank, yk_everyone(rank), "listing devices", device->bus_id, sizeof *ids, ids));
    /* That variable has NCCL take the ranks for different hosts, so that they may share a GPU. */
    if (device->is_host || yk_getenv("NCCL_HOSTID"))
        return YOKE_OK;
    for (int i = 0; i < rank->count; i++)
        if (is_neighbour(rank, i) && !strcmp(ids[i], device->bus_id))
            return yk_fail(YOKE_EINVALID,
                           "%d GPUs are asked for on this host, and %d visible, so ranks %d and %d "
                           "would share one; start fewer processes, or run without a launcher to "
                           "use every GPU",
                           rank->local_count, yk_count_gpus(), YK_MIN(i, rank->index),
                           YK_MAX(i, rank->index));
    return YOKE_OK;
}

int yk_has_slow_link(yk_rank *rank, yk_device *device, bool *is_slow)
{
    const yk_link_table *links = device->backend->links;
    YK_AUTO_FREE bus_id *ids = yk_alloc((size_t)rank->count, sizeof *ids);
    *is_slow = false;
    if (!ids)
        return YOKE_ENOMEM;
    YK_TRY(yk_share(rank, yk_everyone(rank), "listing devices", device->bus_id, sizeof *ids, ids));
    for (int i = 0; links && i < rank->count; i++)
        *is_slow |= is_neighbour(rank, i) && links->is_slow(device, ids[i]);
    return yk_any_rank(rank, "comparing links", is_slow);
}
