/* The ways to carry out a collective on the host's memory. */
#ifndef YK_COMM_TRANSPORT_H
#define YK_COMM_TRANSPORT_H

#include "comm/mpi/module.h"
#include "comm/rank.h"

/* Each kind embeds this as its first member. One thread at a time may use it. */
typedef struct yk_transport {
    const char *name;
    yk_control_connection *control;
    int member, members;
    int (*run)(struct yk_transport *, const yk_collective *);
    void (*close)(struct yk_transport *);
} yk_transport;

/* Every member of the group makes the same call. */

/* shared_memory.c. Gives NULL on all if any cannot open the memory. */
int yk_shared_memory_open(yk_transport **out, yk_rank *rank, yk_group group);

/* relay.c. Through rank 0's coordinator, which needs nothing installed and does not scale. */
int yk_relay_open(yk_transport **out, yk_rank *rank, yk_group group);

/* mpi.c. For all ranks, each of which is a process. */
int yk_mpi_start(const yk_mpi **out, int process, int processes);
int yk_mpi_open(yk_transport **out, yk_rank *rank);

/* For a library's failure, whose cause may be a lost rank: gives the coordinator a moment to say.
 */
int yk_fail_after_diagnosis(yk_control_connection *control, const char *why);

#endif
