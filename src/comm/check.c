#include "comm/check.h"

#include <stdio.h>

#include "backend/device.h"
#include "comm/joiner.h"
#include "comm/placement.h"

typedef struct {
    int count;
    yk_device *devices[YK_MOST_GPUS];
    yk_joiner *joiners[YK_MOST_GPUS];
    char why[YK_REASON_SIZE];
} members;

static void open_usable_gpus(members *m)
{
    const yk_backend *cuda = yk_cuda_backend(m->why);
    int visible = cuda ? cuda->count_devices(m->why) : 0;
    for (int index = 0; visible > 1 && index < visible && m->count < YK_MOST_GPUS; index++) {
        yk_device *device = cuda->open(index, m->why);
        if (device)
            m->devices[m->count++] = device;
    }
}

static bool all_pass_phase(members *m)
{
    for (bool is_running = true; is_running;) {
        is_running = false;
        for (int i = 0; i < m->count; i++) {
            yk_link_state state = yk_joiner_poll(m->joiners[i], m->why);
            if (state == YK_BROKEN)
                return false;
            is_running |= state == YK_RUNNING;
        }
    }
    return true;
}

static bool join_and_try(members *m)
{
    char id[YK_LINK_ID_SIZE];
    for (int i = 0; i < m->count; i++) {
        m->joiners[i] = yk_joiner_new(m->devices[i], i, m->count, id, m->why);
        if (!m->joiners[i])
            return false;
    }
    for (int i = 0; i < m->count; i++)
        yk_joiner_join(m->joiners[i], id, YK_SECONDS_TO_JOIN);
    if (!all_pass_phase(m))
        return false;
    for (int i = 0; i < m->count; i++)
        yk_joiner_try(m->joiners[i], true, YK_SECONDS_FOR_TRIAL);
    return all_pass_phase(m);
}

/* Closing a GPU that NCCL still holds, or a peer of one, would wait for ever. */
static void release(members *m, bool aborts)
{
    bool are_free = true;
    for (int i = 0; i < m->count && m->joiners[i]; i++)
        yk_joiner_leave(m->joiners[i], aborts);
    for (int i = 0; i < m->count && m->joiners[i]; i++)
        are_free &= yk_joiner_free(m->joiners[i]);
    for (int i = 0; are_free && i < m->count; i++)
        yk_device_close(m->devices[i]);
}

bool yk_check_collectives(char line[YK_CHECK_LINE_SIZE])
{
    members m = {0};
    char library[YK_REASON_SIZE];
    bool has_failed = false;
    open_usable_gpus(&m);
    if (m.count < 2) {
        snprintf(line, YK_CHECK_LINE_SIZE, "collectives were not tried: they need two usable GPUs");
    } else if (!m.devices[0]->backend->links->load(library)) {
        snprintf(line, YK_CHECK_LINE_SIZE, "collectives were not tried: %s", library);
    } else if (join_and_try(&m)) {
        snprintf(line, YK_CHECK_LINE_SIZE, "collectives between %d GPUs by %s passed", m.count,
                 library);
    } else {
        has_failed = true;
        snprintf(line, YK_CHECK_LINE_SIZE, "collectives between %d GPUs failed: %s", m.count,
                 m.why);
    }
    release(&m, has_failed);
    return !has_failed;
}
