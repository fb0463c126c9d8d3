/* A second thread takes the collectives in turn. On the CPU it carries them out; on a GPU it
 * watches them, so that a lost rank cannot hold the device for ever. */
#include "comm/comm.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "comm/transport.h"

enum { POLL_MICROSECONDS = 200, VERDICT_POLLS = 70, VERDICT_POLL_MICROSECONDS = 100000 };

struct yk_comm {
    yk_rank *rank;
    yk_device *device;
    char name[YK_REASON_SIZE];
    yk_link *link;           /* or */
    yk_transport *transport; /* through the host's memory */
    yk_bytes staged;
    pthread_t worker;
    bool has_worker;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    yk_collective jobs[YK_LINK_SLOTS];
    yk_ticket started, finished;
    bool is_closing;
    int status;
    char error[2048];
};

int yk_fail_after_verdict(yk_line *line, const char *why)
{
    for (int i = 0; i < VERDICT_POLLS; i++) {
        YK_TRY(yk_line_status(line));
        usleep(VERDICT_POLL_MICROSECONDS);
    }
    return yk_fail(YOKE_ENETWORK, "%s", why);
}

static int slot_of(yk_ticket ticket)
{
    return (int)(ticket % YK_LINK_SLOTS);
}

static int watch(yk_comm *comm, int slot)
{
    const yk_link_table *links = comm->device->backend->links;
    char why[YK_REASON_SIZE];
    yk_link_state state;
    int status = YOKE_OK;
    YK_WAITING(wait, comm->rank->line);
    while ((state = links->poll(comm->link, slot, why)) == YK_RUNNING &&
           !(status = yk_wait_check(&wait)))
        usleep(POLL_MICROSECONDS);
    if (state == YK_BROKEN) {
        status = yk_fail_after_verdict(comm->rank->line, why);
        yk_line_report(comm->rank->line, status);
    }
    if (status)
        links->abort(comm->link);
    return status;
}

static void finish(yk_comm *comm, int status)
{
    if (status && !comm->status) {
        comm->status = status;
        snprintf(comm->error, sizeof comm->error, "%s", yoke_error_last());
    }
    comm->finished++;
    pthread_cond_broadcast(&comm->changed);
}

static void *work(void *user)
{
    yk_comm *comm = user;
    pthread_mutex_lock(&comm->lock);
    while (comm->finished < comm->started || !comm->is_closing) {
        if (comm->finished == comm->started) {
            pthread_cond_wait(&comm->changed, &comm->lock);
            continue;
        }
        int slot = slot_of(comm->finished + 1), status = comm->status;
        pthread_mutex_unlock(&comm->lock);
        if (!status)
            status = comm->link ? watch(comm, slot)
                                : comm->transport->run(comm->transport, &comm->jobs[slot]);
        pthread_mutex_lock(&comm->lock);
        finish(comm, status);
    }
    pthread_mutex_unlock(&comm->lock);
    return NULL;
}

/* The worker's waits have a time limit, so this one needs none. */
static int wait_until_finished(yk_comm *comm, yk_ticket ticket)
{
    double start = yk_seconds();
    pthread_mutex_lock(&comm->lock);
    while (comm->finished < ticket)
        pthread_cond_wait(&comm->changed, &comm->lock);
    int status = comm->status;
    pthread_mutex_unlock(&comm->lock);
    comm->rank->seconds += yk_seconds() - start;
    return status ? yk_fail(status, "%s", comm->error) : YOKE_OK;
}

static int run_through_host(yk_comm *comm, yk_collective job)
{
    const yk_backend *backend = comm->device->backend;
    size_t size = (size_t)job.count * yk_dtype_size(job.dtype);
    void *memory = job.data;
    YK_TRY(yk_list_reserve(&comm->staged, size + 1));
    job.data = comm->staged.items;
    backend->download(comm->device, job.data, memory, size);
    double start = yk_seconds();
    YK_TRY(comm->transport->run(comm->transport, &job));
    backend->upload(comm->device, memory, job.data, size);
    comm->rank->seconds += yk_seconds() - start;
    return YOKE_OK;
}

yk_ticket yk_comm_start(yk_comm *comm, yk_collective job)
{
    if (!comm)
        return 0;
    yk_ticket ticket = comm->started + 1;
    int status = wait_until_finished(comm, ticket - YK_LINK_SLOTS);
    comm->jobs[slot_of(ticket)] = job;
    if (!status && comm->link)
        comm->device->backend->links->start(comm->link, &job, slot_of(ticket));
    if (!status && !comm->has_worker)
        status = run_through_host(comm, job);
    pthread_mutex_lock(&comm->lock);
    comm->started = ticket;
    if (!comm->has_worker)
        finish(comm, status);
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    return ticket;
}

int yk_comm_await(yk_comm *comm, yk_ticket ticket)
{
    if (!comm || !ticket)
        return YOKE_OK;
    if (!comm->link)
        return wait_until_finished(comm, ticket);
    if (ticket > comm->started - YK_LINK_SLOTS) /* an older one has finished */
        comm->device->backend->links->follow(comm->link, slot_of(ticket));
    return wait_until_finished(comm, 0);
}

int yk_comm_await_all(yk_comm *comm)
{
    return comm ? yk_comm_await(comm, comm->started) : YOKE_OK;
}

void yk_comm_settle(yk_comm *comm)
{
    if (!comm)
        return;
    pthread_mutex_lock(&comm->lock);
    while (comm->finished < comm->started)
        pthread_cond_wait(&comm->changed, &comm->lock);
    pthread_mutex_unlock(&comm->lock);
}

const char *yk_comm_name(const yk_comm *comm)
{
    return comm->name;
}

static bool is_asked(const yk_rank *rank, const char *backend)
{
    return rank->backend && !strcmp(rank->backend, backend);
}

/* Leaves `link` NULL on every member if one has no library. */
static int open_link(yk_comm *comm, yk_group group)
{
    const yk_link_table *links = comm->device->backend->links;
    yk_rank *rank = comm->rank;
    char id[YK_LINK_ID_SIZE] = "";
    YK_AUTO_FREE bool *have = yk_alloc((size_t)group.count, sizeof *have);
    bool has_library = links->load(comm->name);
    if (!have)
        return YOKE_ENOMEM;
    YK_TRY(yk_share(rank, group, "looking for NCCL", &has_library, sizeof has_library, have));
    if (memchr(have, false, (size_t)group.count)) {
        const char *why = has_library ? "another rank has no NCCL" : comm->name;
        if (is_asked(rank, "nccl"))
            return yk_fail(YOKE_EDEVICE, "--ddp_backend nccl: %s", why);
        if (rank->channels == 1)
            yk_log_warning("the GPUs will exchange data through the host, which is slow: %s", why);
        return YOKE_OK;
    }
    if (yk_member_of(rank, group) == 0)
        links->make_id(comm->device, id);
    YK_TRY(yk_device_status(comm->device));
    YK_TRY(yk_broadcast(rank, group, "starting NCCL", 0, id, sizeof id));
    comm->link = links->open(comm->device, id, yk_member_of(rank, group), group.count);
    return yk_device_status(comm->device);
}

static int open_transport(yk_comm *comm, yk_group group)
{
    yk_rank *rank = comm->rank;
    bool is_one_host = yk_is_on_one_host(rank, group);
    if (is_asked(rank, "nccl"))
        return yk_fail(YOKE_EINVALID,
                       "--ddp_backend nccl joins GPUs, and the ranks are on the CPU; "
                       "remove the option");
    if (rank->mpi && rank->threads == 1 &&
        (is_asked(rank, "mpi") || !(is_one_host || rank->backend)))
        YK_TRY(yk_mpi_open(&comm->transport, rank));
    else if (is_one_host)
        YK_TRY(yk_shared_memory_open(&comm->transport, rank, group));
    if (!comm->transport)
        YK_TRY(yk_relay_open(&comm->transport, rank, group));
    snprintf(comm->name, sizeof comm->name, "%s", comm->transport->name);
    return YOKE_OK;
}

static int set_up(yk_comm *comm, yk_group group)
{
    if (comm->device->backend->links && (!comm->rank->backend || is_asked(comm->rank, "nccl")))
        YK_TRY(open_link(comm, group));
    if (!comm->link)
        YK_TRY(open_transport(comm, group));
    if (!comm->link && !comm->device->is_host)
        return YOKE_OK;
    comm->has_worker = !(errno = pthread_create(&comm->worker, NULL, work, comm));
    return comm->has_worker ? YOKE_OK : yk_fail_errno("cannot start a thread");
}

int yk_comm_open(yk_comm **out, yk_rank *rank, yk_device *device, yk_group group)
{
    int member = yk_member_of(rank, group);
    *out = NULL;
    rank->channels += rank->count > 1;
    if (group.count == 1 || member < 0 || member >= group.count ||
        yk_group_rank(group, member) != rank->index)
        return YOKE_OK;
    yk_comm *comm = yk_alloc(1, sizeof *comm);
    if (!comm)
        return YOKE_ENOMEM;
    *comm = (yk_comm){rank, device, .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
    int status = set_up(comm, group);
    if (status)
        yk_comm_close(comm);
    else
        *out = comm;
    return status;
}

void yk_comm_close(yk_comm *comm)
{
    if (!comm)
        return;
    pthread_mutex_lock(&comm->lock);
    comm->is_closing = true;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    if (comm->has_worker)
        pthread_join(comm->worker, NULL);
    if (comm->link && yk_line_status(comm->rank->line))
        comm->device->backend->links->abort(comm->link);
    if (comm->link)
        comm->device->backend->links->close(comm->link);
    if (comm->transport)
        comm->transport->close(comm->transport);
    free(comm->staged.items);
    free(comm);
}

int yk_check_devices(yk_rank *rank, const yk_device *device)
{
    typedef char bus_id[sizeof device->bus_id];
    YK_AUTO_FREE bus_id *ids = yk_alloc((size_t)rank->count, sizeof *ids);
    if (!ids)
        return YOKE_ENOMEM;
    YK_TRY(yk_agree(rank, "comparing devices",
                    json_pack("{ss}", "the kind of device", device->backend->name)));
    YK_TRY(yk_share(rank, yk_everyone(rank), "listing devices", device->bus_id, sizeof *ids, ids));
    /* That variable has NCCL take the ranks for different hosts, so that they may share a GPU. */
    if (device->is_host || yk_getenv("NCCL_HOSTID"))
        return YOKE_OK;
    for (int i = 0; i < rank->count; i++)
        if (i != rank->index && !strcmp(ids[i], device->bus_id) &&
            !strcmp(rank->seats[i].host.text, rank->seats[rank->index].host.text))
            return yk_fail(YOKE_EINVALID,
                           "%d GPUs are asked for on this host, and %d visible, so ranks %d and %d "
                           "would share one; start fewer processes, or run without a launcher to "
                           "use every GPU",
                           rank->local_count, yk_count_gpus(), YK_MIN(i, rank->index),
                           YK_MAX(i, rank->index));
    return YOKE_OK;
}
