/* The coordinator's state, and its parts. Only its own thread touches it. */
#ifndef YK_COMM_COORDINATOR_STATE_H
#define YK_COMM_COORDINATOR_STATE_H

#include "comm/wire.h"

typedef struct {
    yk_connection connection; /* its `fd` is -1 once it is closed */
    int rank;                 /* -1 until it is welcome */
    double connected_at;
    char place[sizeof((yk_hello *)0)->place];
    yk_message incoming;
    YK_LIST(yk_message)
    pending; /* its side of exchanges, one for each channel; idle if `magic` is 0 */
    yk_bytes outgoing;
    size_t sent;
    bool has_answered, is_waiting; /* the last ping */
} yk_peer;

typedef struct {
    int count;
    yk_peer **ranks; /* NULL for one that has not joined */
    yk_bytes reply;
    bool is_over;     /* every rank has finished, or the job has failed */
    double pinged_at; /* or 0 */
    int seconds_stalled;
    yk_bytes failure; /* the first, for those that join late */
} yk_coordinator_state;

/* coordinator.c. Sends a message, or keeps it until the caller can take it. */
void yk_send_to_peer(yk_peer *to, yk_header header, const void *body);

/* matching.c. Takes over the caller's incoming message, and replies if its group is complete. */
void yk_match_exchange(yk_coordinator_state *state, yk_peer *from);

/* diagnosis.c. The first tells every rank, unless the job is over. */
void yk_fail_job(yk_coordinator_state *state, const char *format, ...) YK_PRINTF(2, 3);
void yk_ping_ranks(yk_coordinator_state *state, int seconds_stalled);
void yk_diagnose_stall(yk_coordinator_state *state);

#endif
