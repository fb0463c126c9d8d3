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

static void note_failure(yk_control_connection *control, const char *why, int seconds_to_end)
{
    pthread_mutex_lock(&control->lock);
    if (!control->has_failed) {
        snprintf(control->failure, sizeof control->failure, "%s", why);
        control->stuck_at = yk_seconds() + seconds_to_end;
        control->has_failed = true;
    }
    pthread_cond_broadcast(&control->changed);
    pthread_mutex_unlock(&control->lock);
}

bool yk_control_connection_has_failed(const yk_control_connection *control)
{
    return control && control->has_failed;
}

int yk_control_connection_status(const yk_control_connection *control)
{
    return yk_control_connection_has_failed(control) ? yk_fail(YOKE_ERANK, "%s", control->failure)
                                                     : YOKE_OK;
}

/* For a short message, which may be lost if the coordinator has stopped reading. */
static void try_sending(yk_control_connection *control, yk_header header, const void *body)
{
    const struct timespec limit = ticks_from_now(5);
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, header.size}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (pthread_mutex_timedlock(&control->sending, &limit) != 0)
        return;
    yk_wire_seal(&control->connection, &header, body);
    if (sendmsg(control->connection.fd, &message, MSG_NOSIGNAL) < 0)
        control->connection.sent--;
    pthread_mutex_unlock(&control->sending);
}

yk_wait yk_wait_begin(yk_control_connection *control)
{
    control->waiters++;
    return (yk_wait){control, .checked_at = yk_seconds()};
}

void yk_wait_end(yk_wait *wait)
{
    wait->control->waiters--;
}

int yk_wait_check(yk_wait *wait)
{
    yk_control_connection *control = wait->control;
    int timeout = control->settings.timeout;
    double now = yk_seconds();
    /* The time that a job was suspended does not count. */
    wait->seconds += wait->is_patient ? 0 : YK_MIN(now - wait->checked_at, 1);
    wait->checked_at = now;
    if (wait->seconds > timeout && !wait->has_complained) {
        wait->has_complained = true;
        try_sending(control, (yk_header){.kind = YK_STALLED, .value = timeout}, NULL);
    }
    if (wait->seconds > (double)timeout + SECONDS_FOR_DIAGNOSIS) {
        char why[128];
        snprintf(why, sizeof why,
                 "rank 0 has stalled; the others waited %d s, which --ddp_timeout can raise",
                 timeout);
        note_failure(control, why, SECONDS_FOR_STALLED);
    }
    return yk_control_connection_status(control);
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
    int fd = wait->control->connection.fd;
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
    pthread_mutex_lock(&wait->control->sending);
    yk_wire_seal(&wait->control->connection, &header, body);
    int status = send_all(wait, &header, sizeof header);
    if (!status)
        status = send_all(wait, body, header.size);
    pthread_mutex_unlock(&wait->control->sending);
    return status;
}

int yk_control_connection_exchange(yk_control_connection *control, yk_header header,
                                   const void *body, yk_bytes *reply)
{
    YK_TRY(yk_control_connection_status(control));
    YK_WAITING(wait, control);
    wait.is_patient = header.value;
    pthread_mutex_lock(&control->lock);
    asker self = {control->askers, header.channel, reply, false};
    control->askers = &self;
    pthread_mutex_unlock(&control->lock);

    int status = send_message(&wait, header, body);
    pthread_mutex_lock(&control->lock);
    while (!status && !self.is_answered) {
        if (!control->has_failed)
            doze(&control->changed, &control->lock);
        if (self.is_answered)
            break;
        pthread_mutex_unlock(&control->lock);
        status = yk_wait_check(&wait);
        pthread_mutex_lock(&control->lock);
    }
    asker **link = &control->askers;
    while (*link != &self)
        link = &(*link)->next;
    *link = self.next;
    pthread_mutex_unlock(&control->lock);
    return self.is_answered ? YOKE_OK : status;
}

static void deliver(yk_control_connection *control)
{
    pthread_mutex_lock(&control->lock);
    for (asker *a = control->askers; a; a = a->next) {
        if (a->channel != control->incoming.header.channel)
            continue;
        const yk_bytes spare = *a->reply;
        *a->reply = control->incoming.body;
        control->incoming.body = spare;
        a->is_answered = true;
    }
    pthread_cond_broadcast(&control->changed);
    pthread_mutex_unlock(&control->lock);
}

static yk_arrival receive(yk_control_connection *control, int milliseconds)
{
    poll(&(struct pollfd){control->connection.fd, POLLIN, 0}, 1, milliseconds);
    return yk_wire_read(&control->connection, &control->incoming, SIZE_MAX / 2);
}

static void read_until_failure(yk_control_connection *control)
{
    int seconds_to_end = control->settings.seconds_to_end;
    while (!control->has_failed) {
        char why[128];
        yk_arrival arrival = receive(control, 5 * TICK_MILLISECONDS);
        int kind = arrival == YK_WHOLE ? control->incoming.header.kind : -1;
        if (kind == YK_REPLY) {
            deliver(control);
        } else if (kind == YK_PING) {
            seconds_to_end = SECONDS_FOR_STALLED;
            try_sending(control, (yk_header){.kind = YK_PONG, .value = control->waiters > 0}, NULL);
        } else if (kind == YK_FAILED) {
            note_failure(control, control->incoming.body.items, seconds_to_end);
        } else if (arrival > YK_WHOLE) {
            snprintf(why, sizeof why, "rank 0 %s", yk_describe_loss(arrival));
            note_failure(control, why, seconds_to_end);
        }
    }
}

static void *read_and_watch(void *user)
{
    yk_control_connection *control = user;
    read_until_failure(control);
    pthread_mutex_lock(&control->lock);
    while (!control->is_closing && yk_seconds() < control->stuck_at)
        doze(&control->changed, &control->lock);
    bool is_stuck = !control->is_closing;
    pthread_mutex_unlock(&control->lock);
    if (is_stuck && control->settings.on_stuck)
        control->settings.on_stuck(control->failure, control->settings.user);
    return NULL;
}

static int greet(yk_control_connection *control)
{
    const yk_hello *hello = &control->settings.hello;
    yk_arrival arrival = YK_PARTIAL;
    try_sending(control, (yk_header){.kind = YK_HELLO, .size = sizeof *hello}, hello);
    for (double end = yk_seconds() + YK_MIN(control->settings.timeout, 30);
         arrival == YK_PARTIAL && yk_seconds() < end;)
        arrival = receive(control, TICK_MILLISECONDS);
    if (arrival != YK_WHOLE)
        return yk_fail(YOKE_EINVALID, "what listens there does not answer as this release of yoke");
    if (control->incoming.header.kind != YK_WELCOME)
        return yk_fail(YOKE_EINVALID, "%.80s", control->incoming.body.items);
    errno = pthread_create(&control->reader, NULL, read_and_watch, control);
    return errno ? yk_fail_errno("cannot start a thread") : YOKE_OK;
}

static void release(yk_control_connection *control)
{
    close(control->connection.fd);
    free(control->incoming.body.items);
    free(control);
}

int yk_control_connection_open(yk_control_connection **out, const yk_connection *connection,
                               const yk_control_connection_settings *settings)
{
    yk_control_connection *control = *out = yk_alloc(1, sizeof *control);
    if (!control) {
        close(connection->fd);
        return YOKE_ENOMEM;
    }
    *control = (yk_control_connection){*settings, *connection, .sending = PTHREAD_MUTEX_INITIALIZER,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .changed = PTHREAD_COND_INITIALIZER};
    int status = greet(control);
    if (status) {
        release(control);
        *out = NULL;
    }
    return status;
}

void yk_control_connection_report(yk_control_connection *control, int status)
{
    const char *why = yoke_error_last();
    if (!control || !status || control->has_failed)
        return;
    try_sending(control, (yk_header){.kind = YK_FAILED, .size = strlen(why)}, why);
    pthread_mutex_lock(&control->lock);
    /* Hanging up before the echo could lose the message. */
    for (double end = yk_seconds() + 1; !control->has_failed && yk_seconds() < end;)
        doze(&control->changed, &control->lock);
    pthread_mutex_unlock(&control->lock);
}

void yk_control_connection_give_up(yk_control_connection *control, int status)
{
    yk_control_connection_report(control, status);
    pthread_mutex_lock(&control->lock);
    control->stuck_at = YK_MIN(control->stuck_at, yk_seconds() + SECONDS_FOR_STALLED);
    pthread_mutex_unlock(&control->lock);
}

void yk_control_connection_close(yk_control_connection *control)
{
    if (!control)
        return;
    pthread_mutex_lock(&control->lock);
    control->is_closing = true;
    pthread_cond_broadcast(&control->changed);
    pthread_mutex_unlock(&control->lock);
    shutdown(control->connection.fd, SHUT_RDWR);
    pthread_join(control->reader, NULL);
    release(control);
}
