/* The ranks compare notes all through each phase, since those that have not failed would wait for
 * ever for one that has. Meanwhile none uses its device, which could hold up the driver. */
#include "comm/link_setup.h"

#include <string.h>

#include "base/log.h"

#define TOPIC "starting NCCL"

/* Many hosts take longer to find each other, and lose more by going without NCCL. */
enum { FACTOR_FOR_MANY_HOSTS = 5 };

typedef struct {
    yk_rank *rank;
    yk_joiner *joiner;        /* NULL on a rank that is no member */
    char why[YK_REASON_SIZE]; /* empty until a failure */
} setup;

/* Until the phase has ended on all ranks, or failed on one, whose reason all then have. */
static int agree_on_phase(setup *s)
{
    const yk_group everyone = yk_everyone(s->rank);
    const size_t count = (size_t)everyone.count;
    YK_AUTO_FREE char *states = yk_alloc(count, 1);
    if (!states)
        return YOKE_ENOMEM;
    do {
        char own = *s->why ? YK_BROKEN : YK_FINISHED;
        if (s->joiner)
            own = (char)yk_joiner_poll(s->joiner, s->why);
        YK_TRY(yk_share(s->rank, everyone, TOPIC, &own, 1, states));
        const char *failed = memchr(states, YK_BROKEN, count);
        if (failed)
            return yk_broadcast(s->rank, everyone, TOPIC, (int)(failed - states), s->why,
                                sizeof s->why);
    } while (memchr(states, YK_RUNNING, count));
    return YOKE_OK;
}

/* Well within the time that the ranks wait for each other. */
static double seconds_allowed(const yk_rank *rank, int seconds)
{
    if (!yk_is_on_one_host(rank, yk_everyone(rank)))
        seconds *= FACTOR_FOR_MANY_HOSTS;
    return YK_MIN(seconds, rank->timeout / 2.0);
}

static int run_phases(setup *s, yk_device *device, yk_group group, bool sends_bf16)
{
    yk_rank *rank = s->rank;
    char id[YK_LINK_ID_SIZE] = "", text[YK_REASON_SIZE];
    if (!device->backend->links->load(text))
        memcpy(s->why, text, sizeof text);
    else if (yk_is_member(rank, group))
        s->joiner = yk_joiner_new(device, yk_member_of(rank, group), group.count, id, s->why);
    YK_TRY(agree_on_phase(s));
    if (*s->why)
        return YOKE_OK;

    if (s->joiner) {
        YK_TRY(yk_broadcast(rank, group, "sharing NCCL's id", 0, id, sizeof id));
        yk_joiner_join(s->joiner, id, seconds_allowed(rank, YK_SECONDS_TO_JOIN));
    }
    YK_TRY(agree_on_phase(s));
    if (*s->why)
        return YOKE_OK;

    if (s->joiner)
        yk_joiner_try(s->joiner, sends_bf16, seconds_allowed(rank, YK_SECONDS_FOR_TRIAL));
    return agree_on_phase(s);
}

static int abandon(setup *s)
{
    if (!s->joiner)
        return YOKE_OK;
    yk_joiner_leave(s->joiner, true);
    if (yk_joiner_free(s->joiner))
        return YOKE_OK;
    int status = yk_fail(YOKE_EDEVICE,
                         "NCCL could not be stopped, and --ddp_backend gloo avoids it: %s", s->why);
    yk_control_connection_give_up(s->rank->control, status);
    return status;
}

int yk_link_set_up(yk_joiner **out, yk_rank *rank, yk_device *device, yk_group group,
                   bool sends_bf16)
{
    const bool is_asked = yk_is_asked(rank, "nccl");
    setup s = {.rank = rank};
    *out = NULL;
    if (!device->backend->links || rank->has_lost_links || (rank->backend && !is_asked))
        return YOKE_OK;
    int status = run_phases(&s, device, group, sends_bf16);
    if (!status && !*s.why) {
        *out = s.joiner;
        return YOKE_OK;
    }
    YK_TRY(abandon(&s));
    YK_TRY(status);
    if (is_asked)
        return yk_fail(YOKE_EDEVICE, "--ddp_backend nccl: %s", s.why);
    rank->has_lost_links = true;
    yk_log_warning("the GPUs will exchange data through the host, which is slow: %s", s.why);
    return YOKE_OK;
}
