#include "comm/mpi/module.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct yk_mpi_group {
    MPI_Comm comm;
    MPI_Request request;
    yk_collective job;
    int member, members, error;
    int *counts, *firsts;
    int storage[];
};

static bool is_abandoned;

static void finish(void)
{
    if (!is_abandoned)
        MPI_Finalize();
}

static bool start(int *process, int *processes, char why[YK_REASON_SIZE])
{
    int is_started, level;
    MPI_Initialized(&is_started);
    if (!is_started && MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level) == MPI_SUCCESS)
        atexit(finish);
    if (MPI_Query_thread(&level) != MPI_SUCCESS || level < MPI_THREAD_MULTIPLE) {
        snprintf(why, YK_REASON_SIZE, "it was started without MPI_THREAD_MULTIPLE");
        return false;
    }
    MPI_Comm_rank(MPI_COMM_WORLD, process);
    MPI_Comm_size(MPI_COMM_WORLD, processes);
    return true;
}

static void abandon(void)
{
    is_abandoned = true;
}

static void broadcast(void *data, int size)
{
    MPI_Bcast(data, size, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static yk_mpi_group *open_group(void)
{
    int members;
    MPI_Comm_size(MPI_COMM_WORLD, &members);
    yk_mpi_group *group = calloc(1, sizeof *group + 2 * (size_t)members * sizeof(int));
    if (!group || MPI_Comm_dup(MPI_COMM_WORLD, &group->comm) != MPI_SUCCESS) {
        free(group);
        return NULL;
    }
    MPI_Comm_set_errhandler(group->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(group->comm, &group->member);
    group->request = MPI_REQUEST_NULL;
    group->members = members;
    group->counts = group->storage;
    group->firsts = group->storage + members;
    return group;
}

static void close_group(yk_mpi_group *group)
{
    if (group->request == MPI_REQUEST_NULL && !group->error)
        MPI_Comm_free(&group->comm);
    free(group);
}

static void begin(yk_mpi_group *g, const yk_collective *job)
{
    g->job = *job;
    for (int i = 0; i < g->members; i++) {
        yk_range part = yk_part_of(job->count, job->owner, i, g->members);
        g->firsts[i] = (int)part.first;
        g->counts[i] = (int)part.count;
    }
    if (job->count > INT_MAX)
        g->error = MPI_ERR_COUNT;
    else if (job->kind == YK_SUM_ALL)
        g->error = MPI_Iallreduce(MPI_IN_PLACE, job->data, (int)job->count, MPI_FLOAT, MPI_SUM,
                                  g->comm, &g->request);
    else if (job->kind == YK_SUM_TO_PARTS)
        g->error = MPI_Ireduce_scatter(MPI_IN_PLACE, job->data, g->counts, MPI_FLOAT, MPI_SUM,
                                       g->comm, &g->request);
    else
        g->error =
            MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, job->data, g->counts, g->firsts,
                            job->dtype == YK_F32 ? MPI_FLOAT : MPI_UINT16_T, g->comm, &g->request);
}

static yk_link_state poll_group(yk_mpi_group *g, char why[YK_REASON_SIZE])
{
    int is_done = 0, length;
    if (g->error || (g->error = MPI_Test(&g->request, &is_done, MPI_STATUS_IGNORE))) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(g->error, text, &length);
        snprintf(why, YK_REASON_SIZE, "MPI failed: %.400s", text);
        return YK_BROKEN;
    }
    if (is_done && g->job.kind == YK_SUM_TO_PARTS) /* MPI leaves the part at the start */
        memmove((float *)g->job.data + g->firsts[g->member], g->job.data,
                (size_t)g->counts[g->member] * sizeof(float));
    return is_done ? YK_FINISHED : YK_RUNNING;
}

__attribute__((visibility("default"))) const yk_mpi *yoke_mpi_module(void);

const yk_mpi *yoke_mpi_module(void)
{
    static const yk_mpi table = {YK_BACKEND_ABI, start,       abandon, broadcast,
                                 open_group,     close_group, begin,   poll_group};
    return &table;
}
