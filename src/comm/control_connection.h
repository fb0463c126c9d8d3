/* A rank's connection to the coordinator, and the rule that no rank waits for ever. Any of the
 * rank's threads may use it. */
#ifndef YK_COMM_CONTROL_CONNECTION_H
#define YK_COMM_CONTROL_CONNECTION_H

#include <pthread.h>

#include "comm/wire.h"
#include "yoke/ranks.h"

typedef struct yk_control_connection yk_control_connection;

typedef struct {
    yk_hello hello;
    int timeout;        /* seconds */
    int seconds_to_end; /* after a failure, before the rank counts as stuck */
    yoke_stuck_handler on_stuck;
    void *user;
} yk_control_connection_settings;

/* Takes over the connection. YOKE_EINVALID if the coordinator turns the rank away. */
int yk_control_connection_open(yk_control_connection **out, const yk_connection *connection,
                               const yk_control_connection_settings *settings);

/* Unless `status` is YOKE_OK, fails the job with the last error. Both allow NULL. */
void yk_control_connection_report(yk_control_connection *control, int status);
void yk_control_connection_close(yk_control_connection *control);

/* yk_control_connection_report() from a rank that may never return, and so counts as stuck in a
 * moment. */
void yk_control_connection_give_up(yk_control_connection *control, int status);

/* YOKE_ERANK, with the reason, once the job has failed. NULL is allowed. */
int yk_control_connection_status(const yk_control_connection *control);

/* The same question, which leaves the last error alone. */
bool yk_control_connection_has_failed(const yk_control_connection *control);

/* One side of an exchange. A header with a `value` of 1 waits with no time limit. */
int yk_control_connection_exchange(yk_control_connection *control, yk_header header,
                                   const void *body, yk_bytes *reply);

/* Marks the rest of a scope as waiting for other ranks. */
typedef struct {
    yk_control_connection *control;
    double checked_at, seconds;
    bool is_patient, has_complained;
} yk_wait;
#define YK_WAITING(name, control) \
    __attribute__((cleanup(yk_wait_end))) yk_wait name = yk_wait_begin(control)
yk_wait yk_wait_begin(yk_control_connection *control);
void yk_wait_end(yk_wait *wait);

/* Call it several times a second. It fails if the job has, and reports a wait that is too long. */
int yk_wait_check(yk_wait *wait);

/* The same, and then sleeps on `changed` for a moment. */
int yk_wait_for(yk_wait *wait, pthread_cond_t *changed, pthread_mutex_t *held);

#endif
