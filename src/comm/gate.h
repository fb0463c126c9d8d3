/* Process 0's listening socket, and the callers that have yet to prove the job's secret. Nothing
 * that they send or withhold can block its thread or fail the job. */
#ifndef YK_COMM_GATE_H
#define YK_COMM_GATE_H

#include <poll.h>

#include "comm/launcher.h"
#include "comm/wire.h"

/* With more of them, the oldest is dropped. A rank that is dropped calls again. */
enum { YK_MOST_STRANGERS = 128, YK_GATE_SOCKETS = YK_MOST_STRANGERS + 1 };

typedef struct yk_gate yk_gate;

/* Listens as yk_listen() does, which may write an address into `launcher`. */
int yk_gate_open(yk_gate **out, yk_launcher *launcher, const yk_key *secret);

/* Fills up to YK_GATE_SOCKETS entries for poll(), and returns how many. */
size_t yk_gate_watch(const yk_gate *gate, struct pollfd *watched);

/* Call it with those entries after each poll(), which must return several times a second. `admit`
 * takes over each connection whose caller has proved the secret. */
void yk_gate_serve(yk_gate *gate, const struct pollfd *watched,
                   void (*admit)(void *user, const yk_connection *), void *user);

/* Hangs up on those that are left. NULL is allowed. */
void yk_gate_close(yk_gate *gate);

#endif
