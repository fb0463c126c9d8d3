/* The coordinator's state, and its parts. Only its own thread touches it. */
#ifndef YK_COMM_BOARD_H
#define YK_COMM_BOARD_H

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
} yk_caller;

typedef struct {
    int count;
    yk_caller **ranks; /* NULL for one that has not joined */
    yk_bytes reply;
    bool is_over;     /* every rank has finished, or the job has failed */
    double pinged_at; /* or 0 */
    int seconds_stalled;
    yk_bytes failure; /* the first, for those that join late */
} yk_board;

/* coordinator.c. Sends a message, or keeps it until the caller can take it. */
void yk_board_send(yk_caller *to, yk_header header, const void *body);

/* matching.c. Takes over the caller's incoming message, and replies if its group is complete. */
void yk_board_match(yk_board *board, yk_caller *from);

/* verdicts.c. The first tells every rank, unless the job is over. */
void yk_board_fail(yk_board *board, const char *format, ...) YK_PRINTF(2, 3);
void yk_board_ping(yk_board *board, int seconds_stalled);
void yk_board_judge_stall(yk_board *board);

#endif
