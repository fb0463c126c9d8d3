#include "comm/launcher.h"

#include <string.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/system.h"
#include "yoke/ranks.h"

enum { TORCH_PORT = 29500, LAST_PORT = 65535, FIRST_SLURM_PORT = 20000, SLURM_PORTS = 9000 };

typedef struct {
    const char *name, *process, *processes, *local_process, *local_processes;
    const char *job[4];
} convention;

/* The innermost comes first, since srun may start mpirun or torchrun. torchrun's count of
 * restarts does not name a job: each host keeps its own. */
enum { TORCH, OPEN_MPI, MVAPICH, PMI, SRUN, CONVENTIONS };
static const convention conventions[CONVENTIONS] = {
    {"the environment",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"mpirun",
     "MV2_COMM_WORLD_RANK",
     "MV2_COMM_WORLD_SIZE",
     "MV2_COMM_WORLD_LOCAL_RANK",
     "MV2_COMM_WORLD_LOCAL_SIZE",
     {"MPIRUN_ID"}},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {NULL}},
    {"srun",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     NULL,
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

/* Leaves `*value` alone if the variable is not set. */
static int read_number(const char *name, int least, int most, int *value)
{
    const char *text = name ? yk_getenv(name) : NULL;
    char *end;
    if (!text)
        return YOKE_OK;
    long number = strtol(text, &end, 10);
    if (*end || number < least || number > most)
        return yk_fail(YOKE_EINVALID,
                       "%s is '%.40s'; set it to a number from %d to %d, or unset it", name, text,
                       least, most);
    *value = (int)number;
    return YOKE_OK;
}

/* Of a list such as "rack[1-2]gpu[03-07,12],login". */
static void first_slurm_host(const char *list, char *host, size_t size)
{
    size_t used = 0;
    for (const char *at = list; *at && *at != ',' && used + 1 < size;) {
        if (*at != '[') {
            host[used++] = *at++;
            continue;
        }
        for (at++; *at >= '0' && *at <= '9' && used + 1 < size;)
            host[used++] = *at++;
        at += strcspn(at, "]");
        at += *at == ']';
    }
    host[used] = '\0';
}

/* MPICH's mpiexec gives a job no name, but one process of its own serves all that a host runs. */
static pid_t find_pmi_server(void)
{
    struct ucred server = {0};
    const char *fd = yk_getenv("PMI_FD");
    if (fd)
        getsockopt((int)strtol(fd, NULL, 10), SOL_SOCKET, SO_PEERCRED, &server,
                   &(socklen_t){sizeof server});
    return server.pid;
}

static yk_digest name_job(const convention *c, bool is_one_host)
{
    yk_hash hash;
    yk_hash_start(&hash);
    yk_hash_add_text(&hash, yk_getenv("YOKE_JOB"));
    for (const char *const *name = c->job; *name; name++)
        yk_hash_add_text(&hash, yk_getenv(*name));
    if (c == &conventions[PMI] && is_one_host) {
        static _Atomic pid_t server; /* kept, since a script's MPI_Finalize closes the socket */
        if (!server)
            server = find_pmi_server();
        yk_hash_add(&hash, &(pid_t){server}, sizeof(pid_t));
    }
    return yk_hash_finish(&hash);
}

static bool is_set_alike(const char *name, const char *other)
{
    return yk_getenv(name) && yk_getenv(other) && !strcmp(yk_getenv(name), yk_getenv(other));
}

/* `srun --mpi=pmi2` sets PMI's rank and size beside its own, which say more. */
static bool only_repeats_srun(const convention *c)
{
    const convention *srun = &conventions[SRUN];
    return c == &conventions[PMI] && !yk_getenv(c->local_processes) &&
           is_set_alike(c->process, srun->process) && is_set_alike(c->processes, srun->processes);
}

/* A script may export WORLD_SIZE and leave the rank to srun or mpirun. So a count with no rank
 * comes last, and NULL means that there is no launcher. */
static const convention *find_convention(void)
{
    const convention *incomplete = NULL;
    for (const convention *c = conventions; c < conventions + CONVENTIONS; c++) {
        const char *count = yk_getenv(c->processes);
        if (!count || only_repeats_srun(c) || (incomplete && !strcmp(count, "1")))
            continue;
        if (yk_getenv(c->process))
            return c;
        incomplete = incomplete ? incomplete : c;
    }
    return incomplete;
}

static int find_process_0(yk_launcher *l, const convention *c)
{
    const char *address = yk_getenv("MASTER_ADDR"), *nodes = yk_getenv("SLURM_STEP_NODELIST");
    bool is_srun = c == &conventions[SRUN];
    if (address)
        snprintf(l->hosts, sizeof l->hosts, "%s", address);
    else if (is_srun && nodes)
        first_slurm_host(nodes, l->hosts, sizeof l->hosts);
    else if (!l->is_one_host && !l->is_open_mpi)
        return yk_fail(
            YOKE_EINVALID,
            "%s is %d, and MASTER_ADDR is not set; set it to the address of rank 0's host",
            c->processes, l->processes);
    uint64_t job_number = strtoull(l->job.text + sizeof l->job.text - 9, NULL, 16);
    l->port = is_srun ? FIRST_SLURM_PORT + (int)(job_number % SLURM_PORTS) : TORCH_PORT;
    YK_TRY(read_number("MASTER_PORT", 1, LAST_PORT, &l->port));
    if (yk_getenv("TORCHELASTIC_RUN_ID")) /* torchrun's own store listens there */
        l->port += l->port < LAST_PORT ? 1 : -1;
    return read_number("YOKE_PORT", 1, LAST_PORT, &l->port);
}

int yk_launcher_read(yk_launcher *l)
{
    const convention *c = find_convention();
    *l = (yk_launcher){.processes = 1, .local_process = -1, .is_one_host = true};
    if (!c)
        return YOKE_OK;
    int nodes = 0;
    YK_TRY(read_number(c->processes, 1, YK_MOST_RANKS, &l->processes));
    if (l->processes == 1 && c == &conventions[SRUN]) /* as in an interactive shell */
        return YOKE_OK;
    if (l->processes > 1 && !yk_getenv(c->process))
        return yk_fail(YOKE_EINVALID, "%s is %d, and %s is not set; set both, or neither",
                       c->processes, l->processes, c->process);
    YK_TRY(read_number(c->process, 0, l->processes - 1, &l->process));
    YK_TRY(read_number(c->local_process, 0, YK_MOST_RANKS, &l->local_process));
    YK_TRY(read_number(c->local_processes, 1, l->processes, &l->local_processes));
    if (c == &conventions[SRUN])
        YK_TRY(read_number("SLURM_STEP_NUM_NODES", 1, YK_MOST_RANKS, &nodes));
    l->name = c == &conventions[TORCH] && yk_getenv("TORCHELASTIC_RUN_ID") ? "torchrun" : c->name;
    l->is_open_mpi = c == &conventions[OPEN_MPI];
    if (nodes || l->processes == 1)
        l->local_processes = (int)yk_ceil_div(l->processes, YK_MAX(nodes, 1));
    l->is_one_host = l->local_processes == l->processes;
    l->has_other_hosts = l->local_processes > 0 && !l->is_one_host;
    l->job = name_job(c, l->is_one_host);
    return find_process_0(l, c);
}

int yoke_launcher_place(int *process, int *processes, int *local_process)
{
    yk_launcher launcher;
    int status = yk_launcher_read(&launcher);
    *process = launcher.process;
    *processes = launcher.processes;
    *local_process = launcher.local_process;
    return status;
}
