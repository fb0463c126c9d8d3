/* Starts this process's ranks, joins them to the job's others, and waits for the end. */
#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "comm/coordinator.h"
#include "comm/handshake.h"
#include "comm/placement.h"
#include "comm/send_receive.h"
#include "comm/sockets.h"
#include "comm/transport.h"
#include "options/catalog.h"

/* A process whose job has failed must be gone soon. One on its own may be writing a checkpoint. */
enum { SECONDS_TO_END = 2, SECONDS_TO_END_ALONE = 600 };
enum { MICROSECONDS_BETWEEN_CALLS = 50000, SECONDS_BEFORE_NOTICE = 10, SECONDS_FOR_ANSWER = 30 };

/* What an earlier meeting of this process has found, where the launcher does not say. */
static atomic_bool has_met_other_hosts;

typedef struct launch launch;

typedef struct {
    launch *launch;
    yk_rank rank;
    int fd; /* to the coordinator, if that is in this process and the rank has not taken it */
    pthread_t thread;
    int status;
    char error[2048];
} runner;

struct launch {
    const yoke_options *options;
    yoke_rank_function run;
    yoke_stuck_handler on_stuck;
    void *user;
    yk_launcher launcher;
    yk_key secret;
    yk_local_devices devices;
    int share; /* of GPUs, once the processes have met. If it is over 1, they meet again */
    yk_placement placement;
    const yk_mpi *mpi;
    yk_coordinator *coordinator;
    yk_stage_queue *stage_queues;
    runner *runners;
};

/* YOKE_ENETWORK if it is worth trying again. */
static int call_once(const launch *l, yk_connection *connection)
{
    int fd = yk_connect(&l->launcher);
    if (fd < 0)
        return YOKE_ENETWORK;
    int seconds = (int)YK_MIN(l->options->ddp_timeout, SECONDS_FOR_ANSWER);
    int status = yk_handshake_call(fd, &l->secret, seconds, connection);
    if (status)
        close(fd);
    return status;
}

static int call_process_0(const launch *l, int index, yk_connection *connection)
{
    double start = yk_seconds();
    bool has_said = false;
    int status;
    while ((status = call_once(l, connection)) == YOKE_ENETWORK) {
        if (yk_seconds() - start > (double)l->options->ddp_timeout)
            return yk_fail(YOKE_ERANK,
                           "rank %d found no rank 0 at %s in %d s (%s); see that it has started, "
                           "and that MASTER_ADDR and MASTER_PORT are its own",
                           index, yk_meeting_place(&l->launcher).text, (int)l->options->ddp_timeout,
                           yoke_error_last());
        if (!has_said && (has_said = yk_seconds() - start > SECONDS_BEFORE_NOTICE))
            yk_log_info("waiting    for rank 0 at %s", yk_meeting_place(&l->launcher).text);
        usleep(MICROSECONDS_BETWEEN_CALLS);
    }
    return status;
}

static int open_line(runner *r)
{
    const launch *l = r->launch;
    yk_control_connection_settings settings = {
        .timeout = (int)l->options->ddp_timeout,
        .seconds_to_end = l->launcher.processes > 1 ? SECONDS_TO_END : SECONDS_TO_END_ALONE,
        .on_stuck = l->on_stuck,
        .user = l->user,
    };
    yk_connection connection = {.fd = r->fd};
    r->fd = -1;
    settings.hello = (yk_hello){l->launcher.job, .rank = r->rank.index, .ranks = r->rank.count};
    snprintf(settings.hello.place, sizeof settings.hello.place, "process %d on %s",
             l->placement.pid, l->placement.host_name);
    int status = connection.fd < 0 ? call_process_0(l, r->rank.index, &connection) : YOKE_OK;
    if (!status)
        status = yk_control_connection_open(&r->rank.control, &connection, &settings);
    if (status == YOKE_EINVALID)
        yk_error_prefix("rank %d was turned away at %s", r->rank.index,
                        yk_meeting_place(&l->launcher).text);
    return status;
}

/* These may differ between hosts. What the files hold is compared once it has been read. */
static bool is_local(const char *name)
{
    static const char *const names[] = {"model_name_or_path", "tokenizer_name",
                                        "config_name",        "train_file",
                                        "validation_file",    "test_file",
                                        "cache_dir",          "token",
                                        "local_rank",         "max_memory",
                                        "output_dir",         "logging_dir",
                                        "dump_order",         "base_model_name_or_path",
                                        "chat_template_path"};
    for (size_t i = 0; i < YK_COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return true;
    return false;
}

static json_t *describe_options(const yoke_options *options)
{
    json_t *facts = json_pack("{ss}", "the release of yoke", YK_VERSION);
    for (size_t i = 0; i < YK_OPTION_COUNT; i++) {
        const char *name = yk_option_table[i].info.name, *given = options->given[i];
        char flag[64];
        snprintf(flag, sizeof flag, "--%s", name);
        if (is_local(name))
            json_object_set_new(facts, flag, json_null());
        else
            json_object_set_new(
                facts, flag, json_string(yk_option_is_changed(options, i) ? given : "not given"));
    }
    return facts;
}

/* NCCL opens ports of its own, by default on an interface that other hosts can reach. The process's
 * other ranks are waiting in an exchange, and so are not reading the environment. */
static void note_hosts(const launch *l, const yk_rank *rank)
{
    if (!yk_is_on_one_host(rank, yk_everyone(rank)))
        has_met_other_hosts = true;
    else if (l->devices.visible && rank->count > 1)
        setenv("NCCL_SOCKET_IFNAME", "lo", false);
}

static int join_and_run(runner *r, yk_placement *placements)
{
    launch *l = r->launch;
    yk_rank *rank = &r->rank;
    if (rank->count > 1)
        YK_TRY(open_line(r));
    yk_log_mute(rank->index > 0);
    rank->placements = placements;
    YK_TRY(yk_share(rank, yk_everyone(rank), "joining", &l->placement, sizeof l->placement,
                    placements));
    if (r == l->runners)
        note_hosts(l, rank);
    YK_TRY(yk_agree(rank, "comparing options", describe_options(l->options)));
    if (l->devices.awaits_share) {
        YK_TRY(yk_divide_gpus(rank, &l->devices, &l->share));
        if (l->share > 1)
            return yk_wait_for_all(rank, YK_FAREWELL);
    }
    YK_TRY(yk_take_placement(rank, &l->devices));
    yk_share_cores(rank->core_sharers);
    yk_become_rank(rank);
    YK_TRY(l->run(l->user));
    return yk_wait_for_all(rank, YK_FAREWELL);
}

static void *run_rank(void *user)
{
    runner *r = user;
    YK_AUTO_FREE yk_placement *placements = yk_alloc((size_t)r->rank.count, sizeof *placements);
    r->status = placements ? join_and_run(r, placements) : YOKE_ENOMEM;
    snprintf(r->error, sizeof r->error, "%s", yoke_error_last());
    yk_control_connection_report(r->rank.control, r->status);
    yk_control_connection_close(r->rank.control);
    free(r->rank.reply.items);
    yk_become_rank(yk_lone_rank());
    yk_share_cores(1);
    yk_log_mute(false);
    return NULL;
}

/* Hosts of CPUs send their gradients by MPI. Under mpirun it also tells them where rank 0 is. */
static int start_mpi(launch *l)
{
    const yk_launcher *launcher = &l->launcher;
    const char *backend = l->options->ddp_backend;
    bool is_asked = backend && !strcmp(backend, "mpi");
    bool is_needed = launcher->is_open_mpi && !launcher->is_one_host &&
                     (!*launcher->hosts || (!backend && !l->devices.visible));
    if (is_asked && l->devices.threads > 1)
        return yk_fail(YOKE_EINVALID, "--ddp_backend mpi needs a process for each rank; start "
                                      "them with mpirun, or remove the option");
    if (launcher->processes == 1 || !(is_asked || is_needed))
        return YOKE_OK;
    return yk_mpi_start(&l->mpi, launcher->process, launcher->processes);
}

/* MPI needs no setting: it hands out a new secret from process 0. */
static int find_secret(launch *l)
{
    if (!l->mpi)
        return yk_secret_find(&l->secret, l->launcher.is_one_host);
    YK_TRY(yk_key_draw(&l->secret));
    l->mpi->broadcast(&l->secret, sizeof l->secret);
    return YOKE_OK;
}

static int start_coordinator(launch *l, int ranks)
{
    yk_launcher *launcher = &l->launcher;
    yk_gate *gate = NULL;
    int threads = l->devices.threads;
    bool is_told_by_mpi = l->mpi && !launcher->is_one_host && !*launcher->hosts;
    YK_AUTO_FREE int *own = yk_alloc((size_t)threads, sizeof *own);
    if (!own)
        return YOKE_ENOMEM;
    if (launcher->processes > 1)
        YK_TRY(find_secret(l));
    if (launcher->process == 0 && launcher->processes > 1)
        YK_TRY(yk_gate_open(&gate, launcher, &l->secret));
    if (is_told_by_mpi) {
        l->mpi->broadcast(launcher->hosts, sizeof launcher->hosts);
        l->mpi->broadcast(&launcher->port, sizeof launcher->port);
    }
    if (launcher->process > 0 || ranks == 1)
        return YOKE_OK;
    memset(own, -1, (size_t)threads * sizeof *own);
    int status = yk_coordinator_start(&l->coordinator, gate, launcher->job, ranks, own, threads);
    for (int i = 0; i < threads; i++)
        l->runners[i].fd = own[i];
    return status;
}

static int prepare(launch *l)
{
    l->launcher.has_other_hosts |= has_met_other_hosts;
    int threads = l->devices.threads, ranks = threads * l->launcher.processes;
    YK_TRY(start_mpi(l));
    l->placement = yk_own_placement(&l->devices, &l->launcher, l->options);
    if (!(l->stage_queues = yk_stage_queues_new(threads)) ||
        !(l->runners = yk_alloc((size_t)threads, sizeof *l->runners)))
        return YOKE_ENOMEM;
    for (int i = 0; i < threads; i++)
        l->runners[i] = (runner){l, .fd = -1,
                                 .rank = {.index = l->launcher.process * threads + i,
                                          .count = ranks,
                                          .threads = threads,
                                          .is_launched = true,
                                          .launcher = l->launcher.name,
                                          .backend = l->options->ddp_backend,
                                          .timeout = (int)l->options->ddp_timeout,
                                          .mpi = l->mpi,
                                          .stage_queues = l->stage_queues}};
    return start_coordinator(l, ranks);
}

/* A rank's own failure says more than the news of it. */
static int first_failure(const launch *l)
{
    const runner *worst = l->runners;
    for (const runner *r = l->runners; r < l->runners + l->devices.threads; r++)
        if (r->status &&
            (!worst->status || (worst->status == YOKE_ERANK && r->status != YOKE_ERANK)))
            worst = r;
    return worst->status ? yk_fail(worst->status, "%s", worst->error) : YOKE_OK;
}

static int run_ranks(launch *l)
{
    int started = 1, problem = 0;
    while (started < l->devices.threads &&
           !(problem =
                 pthread_create(&l->runners[started].thread, NULL, run_rank, &l->runners[started])))
        started++;
    if (problem) { /* the others hear of it from the coordinator */
        errno = problem;
        l->runners->status = yk_fail_errno("cannot start %d ranks", l->devices.threads);
        snprintf(l->runners->error, sizeof l->runners->error, "%s", yoke_error_last());
        if (!open_line(l->runners))
            yk_control_connection_report(l->runners->rank.control, l->runners->status);
        yk_control_connection_close(l->runners->rank.control);
    } else {
        run_rank(l->runners);
    }
    for (int i = 1; i < started; i++)
        pthread_join(l->runners[i].thread, NULL);
    return first_failure(l);
}

/* Runs `l->devices.threads` ranks, from their meeting to their end. */
static int meet_and_run(launch *l)
{
    int status = prepare(l);
    if (!status)
        status = run_ranks(l);
    for (int i = 0; l->runners && i < l->devices.threads; i++)
        if (l->runners[i].fd >= 0)
            close(l->runners[i].fd);
    if (status && l->mpi)
        l->mpi->abandon();
    yk_coordinator_stop(l->coordinator);
    yk_stage_queues_free(l->stage_queues, l->devices.threads);
    free(l->runners);
    return status;
}

int yoke_launch(const yoke_options *options, yoke_rank_function run, yoke_stuck_handler on_stuck,
                void *user)
{
    if (yk_this_rank()->is_launched)
        return yk_fail(YOKE_EINVALID, "yoke_launch() was called by one of its own ranks");
    launch first = {yk_options_or_defaults(options), run, on_stuck, .user = user};
    YK_TRY(yk_launcher_read(&first.launcher));
    YK_TRY(yk_find_local_devices(&first.devices, &first.launcher, first.options));
    launch second = first;
    YK_TRY(meet_and_run(&first));
    if (first.share <= 1)
        return YOKE_OK;
    second.devices.threads = first.share;
    second.devices.awaits_share = false;
    return meet_and_run(&second);
}
