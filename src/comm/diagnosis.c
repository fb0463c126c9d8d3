/* Says why a job cannot go on. */
#include <stdarg.h>
#include <string.h>

#include "base/system.h"
#include "comm/coordinator_state.h"

enum { MOST_NAMED = 4 };

#define SECONDS_TO_ANSWER 1.5

static void send_to_all(yk_coordinator_state *state, yk_header header, const void *body)
{
    for (int i = 0; i < state->count; i++)
        if (state->ranks[i])
            yk_send_to_peer(state->ranks[i], header, body);
}

void yk_fail_job(yk_coordinator_state *state, const char *format, ...)
{
    char text[2048];
    va_list args;
    if (state->is_over)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    state->is_over = true;
    yk_list_append(&state->failure, text, strlen(text));
    send_to_all(state, (yk_header){.kind = YK_FAILED, .size = strlen(text)}, text);
}

void yk_ping_ranks(yk_coordinator_state *state, int seconds_stalled)
{
    if (state->pinged_at > 0)
        return;
    state->pinged_at = yk_seconds();
    state->seconds_stalled = seconds_stalled;
    send_to_all(state, (yk_header){.kind = YK_PING}, NULL);
}

/* The stalled ranks are those that are not waiting for others. */
void yk_diagnose_stall(yk_coordinator_state *state)
{
    char names[1024] = "";
    int stalled = 0;
    if (state->pinged_at == 0 || yk_seconds() - state->pinged_at < SECONDS_TO_ANSWER)
        return;
    for (int i = 0; i < state->count; i++) {
        const yk_peer *rank = state->ranks[i];
        size_t used = strlen(names);
        if ((rank && rank->has_answered && rank->is_waiting) || stalled++ >= MOST_NAMED)
            continue;
        if (rank)
            snprintf(names + used, sizeof names - used, "rank %d (%s) has stalled; ", i,
                     rank->place);
        else
            snprintf(names + used, sizeof names - used, "rank %d never joined; ", i);
    }
    if (stalled > MOST_NAMED)
        snprintf(names + strlen(names), sizeof names - strlen(names), "so have %d more; ",
                 stalled - MOST_NAMED);
    yk_fail_job(state, "%sthe others waited %d s, which --ddp_timeout can raise",
                stalled ? names
                        : "a device or a link has stalled, or the ranks make different calls; ",
                state->seconds_stalled);
}
