#include "comm/gate.h"

#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "comm/handshake.h"
#include "comm/sockets.h"

enum { SECONDS_TO_PROVE = 10, SECONDS_ON_LOOPBACK = 5 };

typedef struct {
    yk_handshake handshake;
    double connected_at;
} stranger;

struct yk_gate {
    yk_listener listener;
    yk_key secret;
    double opened_at;
    bool has_warned;
    size_t count;
    stranger strangers[YK_MOST_STRANGERS]; /* the oldest first */
};

int yk_gate_open(yk_gate **out, yk_launcher *launcher, const yk_key *secret)
{
    yk_listener listener;
    *out = NULL;
    YK_TRY(yk_listen(launcher, &listener));
    if (!(*out = yk_alloc(1, sizeof **out))) {
        close(listener.fd);
        return YOKE_ENOMEM;
    }
    **out = (yk_gate){listener, *secret, .opened_at = yk_seconds()};
    return YOKE_OK;
}

size_t yk_gate_watch(const yk_gate *gate, struct pollfd *watched)
{
    watched[0] = (struct pollfd){gate->listener.fd, POLLIN, 0};
    for (size_t i = 0; i < gate->count; i++)
        watched[i + 1] = (struct pollfd){gate->strangers[i].handshake.fd, POLLIN, 0};
    return gate->count + 1;
}

static void forget(yk_gate *gate, size_t index)
{
    gate->count--;
    for (size_t i = index; i < gate->count; i++)
        gate->strangers[i] = gate->strangers[i + 1];
}

static void drop(yk_gate *gate, size_t index)
{
    close(gate->strangers[index].handshake.fd);
    forget(gate, index);
}

static void accept_one(yk_gate *gate)
{
    int fd = yk_accept(gate->listener.fd);
    if (fd < 0)
        return;
    if (gate->count == YK_MOST_STRANGERS)
        drop(gate, 0);
    stranger *newest = &gate->strangers[gate->count++];
    newest->connected_at = yk_seconds();
    if (!yk_handshake_begin(&newest->handshake, fd))
        drop(gate, gate->count - 1);
}

/* Once, so that strangers cannot fill the log. */
static void warn_of_stranger(yk_gate *gate)
{
    if (!gate->has_warned)
        yk_log_warning("a caller without this job's secret was turned away. If it is one of the "
                       "job's processes, " YK_SECRET_REMEDY);
    gate->has_warned = true;
}

void yk_gate_serve(yk_gate *gate, const struct pollfd *watched,
                   void (*admit)(void *user, const yk_connection *), void *user)
{
    for (size_t i = gate->count; i-- > 0;) {
        stranger *s = &gate->strangers[i];
        yk_connection connection;
        yk_handshake_state state = YK_UNDECIDED;
        if (watched[i + 1].revents)
            state = yk_handshake_continue(&s->handshake, &gate->secret, &connection);
        if (state == YK_DISPROVEN)
            warn_of_stranger(gate);
        if (state == YK_PROVEN) {
            admit(user, &connection);
            forget(gate, i);
        } else if (state != YK_UNDECIDED || yk_seconds() - s->connected_at > SECONDS_TO_PROVE) {
            drop(gate, i);
        }
    }
    if (watched[0].revents)
        accept_one(gate);
    if (gate->listener.may_widen && yk_seconds() - gate->opened_at > SECONDS_ON_LOOPBACK)
        yk_widen(&gate->listener);
}

void yk_gate_close(yk_gate *gate)
{
    if (!gate)
        return;
    while (gate->count > 0)
        drop(gate, gate->count - 1);
    if (gate->listener.fd >= 0)
        close(gate->listener.fd);
    free(gate);
}
