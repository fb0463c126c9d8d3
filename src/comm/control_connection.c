#include "comm/control_connection.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/system.h"

enum { TICK_MILLISECONDS = 100, SECONDS_FOR_DIAGNOSIS = 3, SECONDS_FOR_STALLED = 2 };

typedef struct asker {
    struct asker *next;
    int channel;
    yk_bytes *reply;
    bool is_answered;
} asker;

struct yk_control_connection {
    yk_control_connection_settings settings;
    yk_connection connection; /* `sending` guards what it has sent */
    yk_message incoming;
    pthread_t reader;
    pthread_mutex_t sending;
    atomic_int waiters;
    atomic_bool has_failed;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    asker *askers;
    bool is_closing;
    double stuck_at;
    char failure[2048];
};

static struct timespec ticks_from_now(int ticks)
{
    double then = yk_calendar_seconds() + ticks * TICK_MILLISECONDS / 1e3;
    return (struct timespec){(time_t)then, (long)((then - (double)(time_t)then) * 1e9)};
}

static void note_failure(yk_control_connection *line, const char *why, int seconds_to_end)
{
    pthread_mutex_lock(&line->lock);
    if (!line->has_failed) {
        snprintf(line->failure, sizeof line->failure, "%s", why);
        line->stuck_at = yk_seconds() + seconds_to_end;
        line->has_failed = true;
    }
    pthread_cond_broadcast(&line->changed);
    pthread_mutex_unlock(&line->lock);
}

bool yk_control_connection_has_failed(const yk_control_connection *line)
{
    return line && line->has_failed;
}

int yk_control_connection_status(const yk_control_connection *line)
{
    return yk_control_connection_has_failed(line) ? yk_fail(YOKE_ERANK, "%s", line->failure)
                                                  : YOKE_OK;
}

/* For a short message, which may be lost if the coordinator has stopped reading. */
static void try_sending(yk_control_connection *line, yk_header header, const void *body)
{
    const struct timespec limit = ticks_from_now(5);
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, header.size}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (pthread_mutex_timedlock(&line->sending, &limit) != 0)
        return;
    yk_wire_seal(&line->connection, &header, body);
    if (sendmsg(line->connection.fd, &message, MSG_NOSIGNAL) < 0)
        line->connection.sent--;
    pthread_mutex_unlock(&line->sending);
}

yk_wait yk_wait_begin(yk_control_connection *line)
{
    line->waiters++;
    return (yk_wait){line, .checked_at = yk_seconds()};
}

void yk_wait_end(yk_wait *wait)
{
    wait->line->waiters--;
}

int yk_wait_check(yk_wait *wait)
{
    yk_control_connection *line = wait->line;
    int timeout = line->settings.timeout;
    double now = yk_seconds();
    /* The time that a job was suspended does not count. */
    wait->seconds += wait->is_patient ? 0 : YK_MIN(now - wait->checked_at, 1);
    wait->checked_at = now;
    if (wait->seconds > timeout && !wait->has_complained) {
        wait->has_complained = true;
        try_sending(line, (yk_header){.kind = YK_STALLED, .value = timeout}, NULL);
    }
    if (wait->seconds > (double)timeout + SECONDS_FOR_DIAGNOSIS) {
        char why[128];
        snprintf(why, sizeof why,
                 "rank 0 has stalled; the others waited %d s, which --ddp_timeout can raise",
                 timeout);
        note_failure(line, why, SECONDS_FOR_STALLED);
    }
    return yk_control_connection_status(line);
}

static void doze(pthread_cond_t *changed, pthread_mutex_t *held)
{
    const struct timespec limit = ticks_from_now(1);
    pthread_cond_timedwait(changed, held, &limit);
}

int yk_wait_for(yk_wait *wait, pthread_cond_t *changed, pthread_mutex_t *held)
{
    YK_TRY(yk_wait_check(wait));
    doze(changed, held);
    return YOKE_OK;
}

static int send_all(yk_wait *wait, const void *data, size_t size)
{
    int fd = wait->line->connection.fd;
    for (size_t sent = 0; sent < size;) {
        ssize_t count = send(fd, (const char *)data + sent, size - sent, MSG_NOSIGNAL);
        if (count > 0) {
            sent += (size_t)count;
            continue;
        }
        /* If the connection is broken, the reader will say why. */
        poll(&(struct pollfd){errno == EAGAIN ? fd : -1, POLLOUT, 0}, 1, TICK_MILLISECONDS);
        YK_TRY(yk_wait_check(wait));
    }
    return YOKE_OK;
}

static int send_message(yk_wait *wait, yk_header header, const void *body)
{
    pthread_mutex_lock(&wait->line->sending);
    yk_wire_seal(&wait->line->connection, &header, body);
    int status = send_all(wait, &header, sizeof header);
    if (!status)
        status = send_all(wait, body, header.size);
    pthread_mutex_unlock(&wait->line->sending);
    return status;
}

int yk_control_connection_exchange(yk_control_connection *line, yk_header header, const void *body,
                                   yk_bytes *reply)
{
    YK_TRY(yk_control_connection_status(line));
    YK_WAITING(wait, line);
    wait.is_patient = header.value;
    pthread_mutex_lock(&line->lock);
    asker self = {line->askers, header.channel, reply, false};
    line->askers = &self;
    pthread_mutex_unlock(&line->lock);

    int status = send_message(&wait, header, body);
    pthread_mutex_lock(&line->lock);
    while (!status && !self.is_answered) {
        if (!line->has_failed)
            doze(&line->changed, &line->lock);
        if (self.is_answered)
            break;
        pthread_mutex_unlock(&line->lock);
        status = yk_wait_check(&wait);
        pthread_mutex_lock(&line->lock);
    }
    asker **link = &line->askers;
    while (*link != &self)
        link = &(*link)->next;
    *link = self.next;
    pthread_mutex_unlock(&line->lock);
    return self.is_answered ? YOKE_OK : status;
}

static void deliver(yk_control_connection *line)
{
    pthread_mutex_lock(&line->lock);
    for (asker *a = line->askers; a; a = a->next) {
        if (a->channel != line->incoming.header.channel)
            continue;
        const yk_bytes spare = *a->reply;
        *a->reply = line->incoming.body;
        line->incoming.body = spare;
        a->is_answered = true;
    }
    pthread_cond_broadcast(&line->changed);
    pthread_mutex_unlock(&line->lock);
}

static yk_arrival receive(yk_control_connection *line, int milliseconds)
{
    poll(&(struct pollfd){line->connection.fd, POLLIN, 0}, 1, milliseconds);
    return yk_wire_read(&line->connection, &line->incoming, SIZE_MAX / 2);
}

static void read_until_failure(yk_control_connection *line)
{
    int seconds_to_end = line->settings.seconds_to_end;
    while (!line->has_failed) {
        char why[128];
        yk_arrival arrival = receive(line, 5 * TICK_MILLISECONDS);
        int kind = arrival == YK_WHOLE ? line->incoming.header.kind : -1;
        if (kind == YK_REPLY) {
            deliver(line);
        } else if (kind == YK_PING) {
            seconds_to_end = SECONDS_FOR_STALLED;
            try_sending(line, (yk_header){.kind = YK_PONG, .value = line->waiters > 0}, NULL);
        } else if (kind == YK_FAILED) {
            note_failure(line, line->incoming.body.items, seconds_to_end);
        } else if (arrival > YK_WHOLE) {
            snprintf(why, sizeof why, "rank 0 %s", yk_describe_loss(arrival));
            note_failure(line, why, seconds_to_end);
        }
    }
}

static void *read_and_watch(void *user)
{
    yk_control_connection *line = user;
    read_until_failure(line);
    pthread_mutex_lock(&line->lock);
    while (!line->is_closing && yk_seconds() < line->stuck_at)
        doze(&line->changed, &line->lock);
    bool is_stuck = !line->is_closing;
    pthread_mutex_unlock(&line->lock);
    if (is_stuck && line->settings.on_stuck)
        line->settings.on_stuck(line->failure, line->settings.user);
    return NULL;
}

static int greet(yk_control_connection *line)
{
    const yk_hello *hello = &line->settings.hello;
    yk_arrival arrival = YK_PARTIAL;
    try_sending(line, (yk_header){.kind = YK_HELLO, .size = sizeof *hello}, hello);
    for (double end = yk_seconds() + YK_MIN(line->settings.timeout, 30);
         arrival == YK_PARTIAL && yk_seconds() < end;)
        arrival = receive(line, TICK_MILLISECONDS);
    if (arrival != YK_WHOLE)
        return yk_fail(YOKE_EINVALID, "what listens there does not answer as this release of yoke");
    if (line->incoming.header.kind != YK_WELCOME)
        return yk_fail(YOKE_EINVALID, "%.80s", line->incoming.body.items);
    errno = pthread_create(&line->reader, NULL, read_and_watch, line);
    return errno ? yk_fail_errno("cannot start a thread") : YOKE_OK;
}

static void release(yk_control_connection *line)
{
    close(line->connection.fd);
    free(line->incoming.body.items);
    free(line);
}

int yk_control_connection_open(yk_control_connection **out, const yk_connection *connection,
                               const yk_control_connection_settings *settings)
{
    yk_control_connection *line = *out = yk_alloc(1, sizeof *line);
    if (!line) {
        close(connection->fd);
        return YOKE_ENOMEM;
    }
    *line = (yk_control_connection){*settings, *connection, .sending = PTHREAD_MUTEX_INITIALIZER,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER};
    int status = greet(line);
    if (status) {
        release(line);
        *out = NULL;
    }
    return status;
}

void yk_control_connection_report(yk_control_connection *line, int status)
{
    const char *why = yoke_error_last();
    if (!line || !status || line->has_failed)
        return;
    try_sending(line, (yk_header){.kind = YK_FAILED, .size = strlen(why)}, why);
    pthread_mutex_lock(&line->lock);
    /* Hanging up before the echo could lose the message. */
    for (double end = yk_seconds() + 1; !line->has_failed && yk_seconds() < end;)
        doze(&line->changed, &line->lock);
    pthread_mutex_unlock(&line->lock);
}

void yk_control_connection_give_up(yk_control_connection *line, int status)
{
    yk_control_connection_report(line, status);
    pthread_mutex_lock(&line->lock);
    line->stuck_at = YK_MIN(line->stuck_at, yk_seconds() + SECONDS_FOR_STALLED);
    pthread_mutex_unlock(&line->lock);
}

void yk_control_connection_close(yk_control_connection *line)
{
    if (!line)
        return;
    pthread_mutex_lock(&line->lock);
    line->is_closing = true;
    pthread_cond_broadcast(&line->changed);
    pthread_mutex_unlock(&line->lock);
    shutdown(line->connection.fd, SHUT_RDWR);
    pthread_join(line->reader, NULL);
    release(line);
}
