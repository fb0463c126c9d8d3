/* Collectives by the MPI module. */
#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "backend/device.h"
#include "base/system.h"
#include "comm/transport.h"

/* MPI moves data only while it is polled, and the poller shares its cores with the kernels. */
enum { POLLS_BETWEEN_NAPS = 200, NAP_MICROSECONDS = 50 };

typedef struct {
    yk_transport base;
    const yk_mpi *mpi;
    yk_mpi_group *group;
} carrier;

int yk_mpi_start(const yk_mpi **out, int process, int processes)
{
    char path[PATH_MAX], why[YK_REASON_SIZE];
    int own, count;
    yk_module_path(path, sizeof path, "libyoke_mpi.so", "YOKE_MPI_MODULE");
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* MPI's plug-ins look for its symbols */
    yk_mpi_entry entry = module ? (yk_mpi_entry)dlsym(module, YK_MPI_ENTRY) : NULL;
    if (!entry || entry()->abi != YK_BACKEND_ABI)
        return yk_fail(YOKE_EINVALID,
                       "MPI cannot be loaded (%s); install libopenmpi-dev and build yoke again, or "
                       "set MASTER_ADDR and use --ddp_backend gloo",
                       entry ? "the module is from another build" : dlerror());
    if (!entry()->start(&own, &count, why))
        return yk_fail(YOKE_EINVALID, "MPI cannot be used: %s", why);
    *out = entry();
    if (own != process || count != processes)
        return yk_fail(YOKE_EINVALID,
                       "this is process %d of %d, and to MPI it is %d of %d; start the job with "
                       "mpirun, or remove --ddp_backend mpi",
                       process, processes, own, count);
    return YOKE_OK;
}

static int run(yk_transport *transport, const yk_collective *job)
{
    carrier *c = (carrier *)transport;
    char why[YK_REASON_SIZE];
    yk_link_state state;
    YK_WAITING(wait, transport->control);
    c->mpi->begin(c->group, job);
    for (int polls = 1; (state = c->mpi->poll(c->group, why)) == YK_RUNNING; polls++) {
        if (polls < POLLS_BETWEEN_NAPS)
            continue;
        polls = 0;
        YK_TRY(yk_wait_check(&wait));
        usleep(NAP_MICROSECONDS);
    }
    return state == YK_BROKEN ? yk_fail_after_diagnosis(transport->control, why) : YOKE_OK;
}

static void release(yk_transport *transport)
{
    carrier *c = (carrier *)transport;
    c->mpi->close(c->group);
    free(c);
}

int yk_mpi_open(yk_transport **out, yk_rank *rank)
{
    /* MPI's own wait would have no time limit. */
    YK_TRY(yk_share(rank, yk_everyone(rank), "opening MPI", NULL, 0, NULL));
    carrier *c = yk_alloc(1, sizeof *c);
    if (!c)
        return YOKE_ENOMEM;
    *c = (carrier){{"MPI", rank->control, rank->index, rank->count, run, release},
                   rank->mpi,
                   rank->mpi->open()};
    if (!c->group) {
        free(c);
        return yk_fail(YOKE_ENETWORK, "MPI cannot join the ranks");
    }
    *out = &c->base;
    return YOKE_OK;
}
