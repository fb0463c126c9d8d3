/* A worker thread takes the collectives in turn. On the CPU it carries them out, and over a link it
 * notes when they finish. The driver can hold that thread up, so a link also has a watchdog, which
 * keeps the time limit and aborts: a lost rank cannot hold the device for ever. */
#include "comm/comm.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"
#include "comm/link_setup.h"
#include "comm/transport.h"

enum { POLL_MICROSECONDS = 200, DIAGNOSIS_POLLS = 70, DIAGNOSIS_POLL_MICROSECONDS = 100000 };
enum { ALIGNED_BF16 = YK_DEVICE_ALIGNMENT / sizeof(uint16_t) };

struct yk_comm {
    yk_rank *rank;
    yk_device *device;
    int members;
    char name[YK_REASON_SIZE];
    yk_joiner *joiner;
    yk_link *link;           /* the joiner's; or */
    yk_transport *transport; /* through the host's memory */
    yk_transport *barrier;   /* with a link, if ranks are threads */
    yk_bytes staged;
    pthread_t worker, watchdog;
    bool has_worker, has_watchdog;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    yk_collective jobs[YK_LINK_SLOTS];
    yk_ticket started, finished;
    bool is_starting, is_closing;
    int status;
    char error[2048];
};

int yk_fail_after_diagnosis(yk_control_connection *control, const char *why)
{
    for (int i = 0; i < DIAGNOSIS_POLLS; i++) {
        YK_TRY(yk_control_connection_status(control));
        usleep(DIAGNOSIS_POLL_MICROSECONDS);
    }
    return yk_fail(YOKE_ENETWORK, "%s", why);
}

static int slot_of(yk_ticket ticket)
{
    return (int)(ticket % YK_LINK_SLOTS);
}

static int poll_until_finished(yk_comm *comm, int slot)
{
    yk_control_connection *control = comm->rank->control;
    char why[YK_REASON_SIZE];
    yk_link_state state;
    while ((state = comm->device->backend->links->poll(comm->link, slot, why)) == YK_RUNNING &&
           !yk_control_connection_status(control))
        usleep(POLL_MICROSECONDS);
    if (state != YK_BROKEN)
        return yk_control_connection_status(control); /* an aborted one finishes too */
    int status = yk_fail_after_diagnosis(control, why);
    yk_control_connection_report(control, status);
    return status;
}

/* This and the next three need the lock. */
static void note_status(yk_comm *comm, int status)
{
    if (status && !comm->status) {
        comm->status = status;
        snprintf(comm->error, sizeof comm->error, "%s", yoke_error_last());
    }
    pthread_cond_broadcast(&comm->changed);
}

static void finish(yk_comm *comm, int status)
{
    comm->finished++;
    note_status(comm, status);
}

static bool is_busy(const yk_comm *comm)
{
    return comm->is_starting || comm->finished < comm->started;
}

static int wait_for_progress(yk_comm *comm)
{
    const yk_ticket finished = comm->finished;
    YK_WAITING(wait, comm->rank->control);
    while (is_busy(comm) && comm->finished == finished && !comm->status)
        YK_TRY(yk_wait_for(&wait, &comm->changed, &comm->lock));
    return YOKE_OK;
}

static void *keep_watch(void *user)
{
    yk_comm *comm = user;
    pthread_mutex_lock(&comm->lock);
    while (!comm->status && (is_busy(comm) || !comm->is_closing)) {
        if (is_busy(comm))
            note_status(comm, wait_for_progress(comm));
        else
            pthread_cond_wait(&comm->changed, &comm->lock);
    }
    bool has_failed = comm->status;
    pthread_mutex_unlock(&comm->lock);
    if (has_failed)
        comm->device->backend->links->abort(comm->link);
    return NULL;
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
            status = comm->link ? poll_until_finished(comm, slot)
                                : comm->transport->run(comm->transport, &comm->jobs[slot]);
        pthread_mutex_lock(&comm->lock);
        finish(comm, status);
    }
    pthread_mutex_unlock(&comm->lock);
    return NULL;
}

/* The other threads keep the time limit, so this wait needs none. */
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

static int meet(yk_comm *comm)
{
    float token = 0;
    const yk_collective from_first = {
        .kind = YK_GATHER_PARTS, .data = &token, .count = 1, .dtype = YK_F32, .owner = 0};
    double start = yk_seconds();
    int status = comm->barrier ? comm->barrier->run(comm->barrier, &from_first) : YOKE_OK;
    comm->rank->seconds += yk_seconds() - start;
    return status;
}

/* A collective's kernel runs until every member has launched its own. Meanwhile a thread that loads
 * a kernel or frees memory waits for it, and holds up the launches of its whole process. So the
 * members launch between two barriers, where they do nothing else. Only the hosts wait for each
 * other there: the devices go on with the work that they have been given. */
static int start_on_link(yk_comm *comm, const yk_collective *job, int slot)
{
    YK_TRY(meet(comm));
    pthread_mutex_lock(&comm->lock);
    comm->is_starting = true;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    comm->device->backend->links->start(comm->link, comm->device, job, slot);
    YK_TRY(yk_control_connection_status(comm->rank->control));
    /* The others have launched theirs, and must abort before this rank can free its memory. */
    int status = yk_device_status(comm->device);
    yk_control_connection_report(comm->rank->control, status);
    return status ? status : meet(comm);
}

yk_ticket yk_comm_start(yk_comm *comm, yk_collective job)
{
    if (!comm)
        return 0;
    yk_ticket ticket = comm->started + 1;
    int status = wait_until_finished(comm, ticket - YK_LINK_SLOTS);
    comm->jobs[slot_of(ticket)] = job;
    if (!status && comm->link)
        status = start_on_link(comm, &job, slot_of(ticket));
    if (!status && !comm->has_worker)
        status = run_through_host(comm, job);
    pthread_mutex_lock(&comm->lock);
    comm->started = ticket;
    comm->is_starting = false;
    if (comm->has_worker)
        note_status(comm, status);
    else
        finish(comm, status);
    pthread_mutex_unlock(&comm->lock);
    return ticket;
}

/* Each piece is a collective of its own, since only one may be launched between two barriers. */
yk_ticket yk_comm_start_as_bf16(yk_comm *comm, yk_collective sum, void *staging, int64_t room)
{
    const int64_t rows = yk_rows_of_sum(&sum, comm->members), cols = sum.count / rows;
    int64_t most = room / rows;
    if (most > ALIGNED_BF16)
        most -= most % ALIGNED_BF16;
    sum.staging = staging;
    for (int64_t first = 0; first < cols; first += most) {
        sum.bf16_columns = (yk_range){first, YK_MIN(most, cols - first)};
        yk_comm_start(comm, sum);
    }
    return comm->started;
}

int yk_comm_await(yk_comm *comm, yk_ticket ticket)
{
    if (!comm || !ticket)
        return YOKE_OK;
    if (!comm->link)
        return wait_until_finished(comm, ticket);
    if (ticket > comm->started - YK_LINK_SLOTS) /* an older one has finished */
        comm->device->backend->links->follow(comm->link, comm->device, slot_of(ticket));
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

bool yk_comm_has_link(const yk_comm *comm)
{
    return comm && comm->link;
}

static int open_host_transport(yk_transport **out, yk_rank *rank, yk_group group)
{
    if (yk_is_on_one_host(rank, group))
        YK_TRY(yk_shared_memory_open(out, rank, group));
    return *out ? YOKE_OK : yk_relay_open(out, rank, group);
}

/* If the group has whole processes, each needs a barrier only among its own threads. Otherwise two
 * groups could each hold up the other's launch in another process, so all the members meet. */
static int open_barrier(yk_comm *comm, yk_group group)
{
    yk_rank *rank = comm->rank;
    if (rank->threads == 1)
        return YOKE_OK;
    if (group.stride == 1 && group.count % rank->threads == 0)
        group = (yk_group){rank->index - rank->index % rank->threads, 1, rank->threads};
    return open_host_transport(&comm->barrier, rank, group);
}

static int open_transport(yk_comm *comm, yk_group group)
{
    yk_rank *rank = comm->rank;
    bool is_one_host = yk_is_on_one_host(rank, group);
    if (yk_is_asked(rank, "nccl"))
        return yk_fail(YOKE_EINVALID,
                       "--ddp_backend nccl joins GPUs, and the ranks are on the CPU; "
                       "remove the option");
    if (rank->mpi && rank->threads == 1 &&
        (yk_is_asked(rank, "mpi") || !(is_one_host || rank->backend)))
        YK_TRY(yk_mpi_open(&comm->transport, rank));
    else
        YK_TRY(open_host_transport(&comm->transport, rank, group));
    snprintf(comm->name, sizeof comm->name, "%s", comm->transport->name);
    return YOKE_OK;
}

static int start_thread(pthread_t *thread, bool *is_started, void *(*run)(void *), yk_comm *comm)
{
    errno = pthread_create(thread, NULL, run, comm);
    *is_started = !errno;
    return *is_started ? YOKE_OK : yk_fail_errno("cannot start a thread");
}

static int set_up(yk_comm *comm, yk_group group, bool sends_bf16)
{
    YK_TRY(yk_link_set_up(&comm->joiner, comm->rank, comm->device, group, sends_bf16));
    if (!yk_is_member(comm->rank, group))
        return YOKE_OK;
    if (comm->joiner) {
        comm->link = yk_joiner_link(comm->joiner);
        comm->device->backend->links->load(comm->name);
        YK_TRY(open_barrier(comm, group));
        YK_TRY(start_thread(&comm->watchdog, &comm->has_watchdog, keep_watch, comm));
    } else {
        YK_TRY(open_transport(comm, group));
    }
    if (!comm->link && !comm->device->is_host)
        return YOKE_OK;
    return start_thread(&comm->worker, &comm->has_worker, work, comm);
}

int yk_comm_open(yk_comm **out, yk_rank *rank, yk_device *device, yk_group group, bool sends_bf16)
{
    *out = NULL;
    rank->channels += rank->count > 1;
    if (group.count == 1)
        return YOKE_OK;
    yk_comm *comm = yk_alloc(1, sizeof *comm);
    if (!comm)
        return YOKE_ENOMEM;
    *comm = (yk_comm){rank, device, group.count, .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
    int status = set_up(comm, group, sends_bf16);
    if (status || !yk_is_member(rank, group))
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
    if (comm->has_watchdog)
        pthread_join(comm->watchdog, NULL);
    if (comm->joiner) {
        yk_joiner_leave(comm->joiner, yk_control_connection_has_failed(comm->rank->control));
        yk_joiner_free(comm->joiner);
    }
    if (comm->barrier)
        comm->barrier->close(comm->barrier);
    if (comm->transport)
        comm->transport->close(comm->transport);
    free(comm->staged.items);
    free(comm);
}
