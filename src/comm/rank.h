/* A rank, and the small exchanges between ranks. Every member of a group must make the same call.
 * A topic completes "rank 1 is ...", and a group of one costs nothing. */
#ifndef YK_COMM_RANK_H
#define YK_COMM_RANK_H

#include "comm/control_connection.h"

/* Where a rank runs. */
typedef struct {
    yk_digest host;  /* the same for ranks that can share memory */
    yk_digest cores; /* the same for ranks that may run on the same cores */
    yk_digest gpus;  /* the same for ranks that see the same GPUs, even from different containers */
    char host_name[64];
    int32_t pid;
    int32_t local_process, local_processes; /* the launcher's word for them, or -1 and 0 */
} yk_placement;

typedef struct yk_stage_queue yk_stage_queue;
typedef struct yk_mpi yk_mpi;

typedef struct {
    int index, count;
    int local_index, local_count; /* on its host */
    int threads;                  /* the ranks in each process, whose numbers are consecutive */
    int core_sharers;
    int gpu;                        /* for yk_device_open() */
    bool is_launched;               /* by yoke_launch() */
    const char *launcher;           /* its name, or NULL */
    const char *backend;            /* --ddp_backend, or NULL */
    int timeout;                    /* --ddp_timeout */
    bool has_lost_links;            /* NCCL is absent or has failed, and is not tried again */
    const yk_placement *placements; /* every rank's */
    const yk_mpi *mpi;              /* NULL unless it has been started */
    yk_stage_queue *stage_queues;
    yk_control_connection *control;
    int channels; /* given out so far, after the rank's own */
    yk_bytes reply;
    double seconds; /* spent waiting for other ranks */
} yk_rank;

/* The calling thread's. Outside yoke_launch(), a rank that is alone. */
yk_rank *yk_this_rank(void);
void yk_become_rank(yk_rank *rank);

/* One that any thread may keep for as long as it likes. */
yk_rank *yk_lone_rank(void);

static inline yk_group yk_everyone(const yk_rank *rank)
{
    return (yk_group){0, 1, rank->count};
}

static inline int yk_member_of(const yk_rank *rank, yk_group group)
{
    return (rank->index - group.first) / group.stride;
}

static inline bool yk_is_member(const yk_rank *rank, yk_group group)
{
    int member = yk_member_of(rank, group);
    return member >= 0 && member < group.count && yk_group_rank(group, member) == rank->index;
}

/* Whether --ddp_backend insists on that one. */
bool yk_is_asked(const yk_rank *rank, const char *backend);

bool yk_is_on_one_host(const yk_rank *rank, yk_group group);

/* `all` gets each member's `size` bytes. */
int yk_share(yk_rank *rank, yk_group group, const char *topic, const void *own, size_t size,
             void *all);

/* Every member gets the bytes of member `from`. */
int yk_broadcast(yk_rank *rank, yk_group group, const char *topic, int from, void *data,
                 size_t size);

/* The same from rank 0 to all, for a string on the heap or NULL. */
int yk_broadcast_text(yk_rank *rank, const char *topic, char **text);

/* `joined` gets the members' bytes end to end: on all, or with `to_first` on that member alone. */
int yk_join(yk_rank *rank, yk_group group, const char *topic, bool to_first, const void *own,
            size_t size, yk_bytes *joined);

/* Each value becomes its sum, or its largest, over all ranks. */
int yk_sum_over_ranks(yk_rank *rank, const char *topic, double *values, size_t count);
int yk_max_over_ranks(yk_rank *rank, const char *topic, double *values, size_t count);

/* Makes the flag true on every rank if it is on any. */
int yk_any_rank(yk_rank *rank, const char *topic, bool *flag);

/* Waits for all, with no time limit: for work that only some ranks do, and that may be long. */
int yk_wait_for_all(yk_rank *rank, const char *topic);

/* Fails on every rank unless all have the same object, whose keys complete "disagree on ...".
 * Takes it over. */
int yk_agree(yk_rank *rank, const char *topic, json_t *facts);

#endif
