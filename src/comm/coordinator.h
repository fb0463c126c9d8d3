/* A thread in rank 0's process, to which every rank keeps a connection. It carries the small
 * exchanges between ranks, and tells all of them when one fails, dies or stalls. */
#ifndef YK_COMM_COORDINATOR_H
#define YK_COMM_COORDINATOR_H

#include "comm/gate.h"

typedef struct yk_coordinator yk_coordinator;

/* Takes over `gate`, which may be NULL, and closes it once all ranks have joined. `own` gets a
 * socket for each of the first `own_count` ranks. */
int yk_coordinator_start(yk_coordinator **out, yk_gate *gate, yk_digest job, int ranks, int *own,
                         int own_count);

/* Gives the ranks a moment to read their last messages. NULL is allowed. */
void yk_coordinator_stop(yk_coordinator *coordinator);

#endif
