#include "comm/coordinator.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "comm/coordinator_state.h"

enum { TICK_MILLISECONDS = 100, SECONDS_FOR_HELLO = 10, SECONDS_BEFORE_NOTICE = 10 };

/* After a failure, a process that is slow to start should still hear of it. */
enum { SECONDS_TO_LINGER = 2 };

struct yk_coordinator {
    yk_coordinator_state state;
    yk_digest job;
    yk_gate *gate;
    int joined;
    YK_LIST(yk_peer *) callers;
    YK_LIST(struct pollfd) watched;
    pthread_t thread;
    atomic_bool should_stop;
};

static void flush(yk_peer *caller)
{
    yk_bytes *out = &caller->outgoing;
    while (caller->connection.fd >= 0 && caller->sent < out->count) {
        ssize_t count = send(caller->connection.fd, out->items + caller->sent,
                             out->count - caller->sent, MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (count < 0)
            break; /* reading finds out what happened */
        caller->sent += (size_t)count;
    }
    caller->sent = out->count = 0;
}

void yk_send_to_peer(yk_peer *to, yk_header header, const void *body)
{
    yk_wire_seal(&to->connection, &header, body);
    if (yk_list_append(&to->outgoing, &header, sizeof header) ||
        yk_list_append(&to->outgoing, body, header.size))
        shutdown(to->connection.fd, SHUT_RDWR);
    flush(to);
}

static void hang_up(yk_peer *caller)
{
    if (caller->connection.fd >= 0)
        close(caller->connection.fd);
    caller->connection.fd = -1;
}

static void free_caller(yk_peer *caller)
{
    hang_up(caller);
    for (size_t i = 0; i < caller->pending.count; i++)
        free(caller->pending.items[i].body.items);
    free(caller->pending.items);
    free(caller->incoming.body.items);
    free(caller->outgoing.items);
    free(caller);
}

static int add_caller(yk_coordinator *s, const yk_connection *connection)
{
    yk_peer *caller = yk_alloc(1, sizeof *caller);
    if (!caller || yk_list_push(&s->callers, caller)) {
        free(caller);
        close(connection->fd);
        return YOKE_ENOMEM;
    }
    *caller = (yk_peer){*connection, -1, .connected_at = yk_seconds()};
    return YOKE_OK;
}

static void admit(void *user, const yk_connection *connection)
{
    add_caller(user, connection);
}

static const char *objection_to(const yk_coordinator *s, const yk_hello *hello)
{
    if (memcmp(hello->job.text, s->job.text, sizeof s->job.text) != 0)
        return "it belongs to another job";
    if (hello->ranks != s->state.count || hello->rank < 0 || hello->rank >= s->state.count)
        return "its job has another number of ranks";
    return s->state.ranks[hello->rank] ? "its job has that rank already" : NULL;
}

static void greet(yk_coordinator *s, yk_peer *caller)
{
    const yk_message *message = &caller->incoming;
    yk_hello hello = {0};
    if (message->header.kind == YK_HELLO && message->body.count == sizeof hello)
        memcpy(&hello, message->body.items, sizeof hello);
    const char *objection = objection_to(s, &hello);
    if (objection) {
        yk_log_warning("a process that tried to join as rank %d was turned away", hello.rank);
        yk_send_to_peer(caller, (yk_header){.kind = YK_REFUSED, .size = strlen(objection)},
                        objection);
        hang_up(caller);
        return;
    }
    s->state.ranks[caller->rank = hello.rank] = caller;
    memcpy(caller->place, hello.place, sizeof caller->place - 1);
    yk_send_to_peer(caller, (yk_header){.kind = YK_WELCOME}, NULL);
    if (s->state.is_over)
        yk_send_to_peer(caller, (yk_header){.kind = YK_FAILED, .size = s->state.failure.count},
                        s->state.failure.items);
    if (++s->joined == s->state.count) {
        yk_gate_close(s->gate);
        s->gate = NULL;
    }
}

static void handle(yk_coordinator_state *state, yk_peer *from)
{
    const yk_header header = from->incoming.header;
    if (header.kind == YK_FAILED)
        yk_fail_job(state, "rank %d (%s) has failed: %s", from->rank, from->place,
                    from->incoming.body.items);
    if (header.kind == YK_STALLED)
        yk_ping_ranks(state, header.value);
    if (header.kind == YK_PONG) {
        from->has_answered = true;
        from->is_waiting = header.value;
    }
    if (header.kind >= YK_SHARE && header.kind <= YK_ADD && !state->is_over)
        yk_match_exchange(state, from);
}

static void serve(yk_coordinator *s, yk_peer *caller)
{
    flush(caller);
    while (caller->connection.fd >= 0) {
        bool is_member = caller->rank >= 0;
        yk_arrival arrival = yk_wire_read(&caller->connection, &caller->incoming,
                                          is_member ? SIZE_MAX / 2 : sizeof(yk_hello));
        if (arrival == YK_PARTIAL)
            return;
        if (arrival != YK_WHOLE)
            hang_up(caller);
        if (arrival != YK_WHOLE && is_member)
            yk_fail_job(&s->state, "rank %d (%s) %s", caller->rank, caller->place,
                        yk_describe_loss(arrival));
        else if (is_member)
            handle(&s->state, caller);
        else if (arrival == YK_WHOLE)
            greet(s, caller);
    }
}

/* Returns how many connections are still open. */
static int drop_non_members(yk_coordinator *s)
{
    int open = 0;
    for (size_t i = s->callers.count; i-- > 0;) {
        yk_peer *caller = s->callers.items[i];
        if (caller->rank >= 0 || (caller->connection.fd >= 0 &&
                                  yk_seconds() - caller->connected_at < SECONDS_FOR_HELLO)) {
            open += caller->connection.fd >= 0;
            continue;
        }
        free_caller(caller);
        s->callers.items[i] = s->callers.items[--s->callers.count];
    }
    return open;
}

static void serve_all(yk_coordinator *s)
{
    size_t count = s->callers.count;
    if (yk_list_reserve(&s->watched, count + YK_GATE_SOCKETS)) {
        yk_fail_job(&s->state, "rank 0 is out of memory");
        return;
    }
    struct pollfd *watched = s->watched.items;
    for (size_t i = 0; i < count; i++) {
        const yk_peer *caller = s->callers.items[i];
        watched[i] = (struct pollfd){caller->connection.fd,
                                     caller->outgoing.count ? POLLIN | POLLOUT : POLLIN, 0};
    }
    size_t at_gate = s->gate ? yk_gate_watch(s->gate, watched + count) : 0;
    poll(watched, count + at_gate, s->should_stop ? 1 : TICK_MILLISECONDS);
    for (size_t i = 0; i < count; i++)
        if (watched[i].revents)
            serve(s, s->callers.items[i]);
    if (s->gate)
        yk_gate_serve(s->gate, watched + count, admit, s);
}

static void mention_absentees(const yk_coordinator *s)
{
    int first = 0;
    while (first < s->state.count && s->state.ranks[first])
        first++;
    if (first < s->state.count)
        yk_log_info("waiting    for rank %d to join; %d of %d have", first, s->joined,
                    s->state.count);
}

static void *run(void *user)
{
    yk_coordinator *s = user;
    double notice_at = yk_seconds() + SECONDS_BEFORE_NOTICE, stop_at = 0;
    for (;;) {
        bool is_deserted = drop_non_members(s) == 0 && s->joined == s->state.count;
        if (s->should_stop && stop_at == 0)
            stop_at = yk_seconds() + SECONDS_TO_LINGER;
        if (is_deserted || (stop_at > 0 && yk_seconds() > stop_at))
            return NULL;
        serve_all(s);
        yk_diagnose_stall(&s->state);
        if (yk_seconds() > notice_at) {
            mention_absentees(s);
            notice_at += 6 * SECONDS_BEFORE_NOTICE;
        }
    }
}

static void release(yk_coordinator *s)
{
    yk_gate_close(s->gate);
    for (size_t i = 0; i < s->callers.count; i++)
        free_caller(s->callers.items[i]);
    free(s->callers.items);
    free(s->watched.items);
    free(s->state.ranks);
    free(s->state.reply.items);
    free(s->state.failure.items);
    free(s);
}

static int set_up(yk_coordinator *s, int *own, int own_count)
{
    if (!(s->state.ranks = yk_alloc((size_t)s->state.count, sizeof(yk_peer *))))
        return YOKE_ENOMEM;
    for (int i = 0; i < own_count; i++) {
        int pair[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0)
            return yk_fail_errno("cannot connect %d ranks", own_count);
        own[i] = pair[0];
        YK_TRY(add_caller(s, &(yk_connection){.fd = pair[1]}));
    }
    errno = pthread_create(&s->thread, NULL, run, s);
    return errno ? yk_fail_errno("cannot start a thread") : YOKE_OK;
}

int yk_coordinator_start(yk_coordinator **out, yk_gate *gate, yk_digest job, int ranks, int *own,
                         int own_count)
{
    yk_coordinator *s = *out = yk_alloc(1, sizeof *s);
    if (!s) {
        yk_gate_close(gate);
        return YOKE_ENOMEM;
    }
    s->state.count = ranks;
    s->job = job;
    s->gate = gate;
    int status = set_up(s, own, own_count);
    if (status) {
        release(s);
        *out = NULL;
    }
    return status;
}

void yk_coordinator_stop(yk_coordinator *coordinator)
{
    if (!coordinator)
        return;
    coordinator->should_stop = true;
    pthread_join(coordinator->thread, NULL);
    release(coordinator);
}
