/* Collectives by NCCL, on a stream of their own. */
#include "backend/cuda/nccl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backend/cuda/state.h"

#define HINT "NCCL_DEBUG=WARN says more, and --ddp_backend gloo avoids NCCL"

enum { WARM_UP_ELEMENTS = 128 };

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FIELD(result, name, parameters) result(*name) parameters;
static struct {
    YK_NCCL_FUNCTIONS(FIELD)
    bool is_loaded;
    int version;
    char text[YK_REASON_SIZE];
} nccl;

struct yk_link {
    yk_cuda_device view; /* the GPU, with the link's own stream and record of failure */
    int member, members;
    cudaEvent_t ready, done[YK_LINK_SLOTS];
    char *trial_memory;
    pthread_mutex_t lock; /* held while `comm` is in use, since aborting frees it */
    yk_nccl_comm *_Atomic comm;
};

static void load_once(void)
{
    const char *chosen = getenv("YOKE_NCCL_LIBRARY");
    const char *file = chosen && *chosen ? chosen : "libnccl.so.2";
    void *library = yk_cuda_open_library(file);
    nccl.is_loaded = library != NULL;
#define FIND(result, name, parameters) \
    nccl.is_loaded =                   \
        nccl.is_loaded && (nccl.name = (__typeof__(nccl.name))dlsym(library, "nccl" #name));
    YK_NCCL_FUNCTIONS(FIND)
    if (nccl.is_loaded && nccl.GetVersion(&nccl.version) == YK_NCCL_SUCCESS)
        snprintf(nccl.text, sizeof nccl.text, "NCCL %d.%d.%d", nccl.version / 10000,
                 nccl.version / 100 % 100, nccl.version % 100);
    else
        snprintf(
            nccl.text, sizeof nccl.text,
            "%.100s could not be loaded; install NCCL for CUDA %d, or set YOKE_NCCL_LIBRARY to "
            "the path of its libnccl.so.2",
            file, CUDART_VERSION / 1000);
}

static bool load(char text[YK_REASON_SIZE])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    memcpy(text, nccl.text, sizeof nccl.text);
    return nccl.is_loaded;
}

/* GPUs have atomic operations on each other's memory over NVLink, and not over PCIe. */
static bool is_slow(yk_device *device, const char *peer_bus_id)
{
    int peer, has_atomics;
    return cudaDeviceGetByPCIBusId(&peer, peer_bus_id) == cudaSuccess && peer != device->index &&
           cudaDeviceGetP2PAttribute(&has_atomics, cudaDevP2PAttrNativeAtomicSupported,
                                     device->index, peer) == cudaSuccess &&
           !has_atomics;
}

/* From 2.24, NCCL shares host memory in a way that needs NUMA, which Docker hides by default. Later
 * releases notice that, but can still fail there between GPUs that have no peer-to-peer. */
static const char *remedy(void)
{
    if (nccl.version >= 22400 && !getenv("NCCL_CUMEM_HOST_ENABLE"))
        return "set NCCL_CUMEM_HOST_ENABLE=0, which a container often needs, or NCCL_DEBUG=WARN "
               "to learn more";
    return "NCCL_DEBUG=WARN says more, and a container may need a larger --shm-size";
}

static bool check(yk_link *link, int status, const char *what)
{
    if (status == YK_NCCL_SUCCESS)
        return true;
    const char *detail = nccl.GetLastError(NULL);
    int length = (int)strcspn(detail, "\n");
    return yk_cuda_fail(&link->view.base, "%.20s could not %s on GPU %d: %s%s%.*s; %s", nccl.text,
                        what, link->view.base.index, nccl.GetErrorString(status),
                        length ? ": " : "", length < 160 ? length : 160, detail, remedy());
}

/* Whether all has gone well so far. */
static bool outcome(const yk_link *link, char why[YK_REASON_SIZE])
{
    if (link->view.base.failure[0])
        memcpy(why, link->view.base.failure, YK_REASON_SIZE);
    return !link->view.base.failure[0];
}

static void close_link(yk_link *link)
{
    cudaSetDevice(link->view.base.index);
    if (link->view.stream)
        cudaStreamSynchronize(link->view.stream);
    if (link->trial_memory)
        cudaFree(link->trial_memory);
    if (link->comm)
        nccl.CommDestroy(link->comm);
    for (int i = 0; i < YK_LINK_SLOTS && link->done[i]; i++)
        cudaEventDestroy(link->done[i]);
    if (link->ready)
        cudaEventDestroy(link->ready);
    if (link->view.stream)
        cudaStreamDestroy(link->view.stream);
    free(link);
}

/* With the highest priority, so that a collective need not wait behind a long matmul. */
static void make_stream(yk_link *link)
{
    int lowest, highest = 0;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithPriority(&link->view.stream, cudaStreamNonBlocking, highest);
    if (status == cudaSuccess)
        status = cudaEventCreateWithFlags(&link->ready, cudaEventDisableTiming);
    for (int i = 0; i < YK_LINK_SLOTS && status == cudaSuccess; i++)
        status = cudaEventCreateWithFlags(&link->done[i], cudaEventDisableTiming);
    yk_cuda_check(&link->view.base, status, "creating a stream for NCCL");
}

static yk_link *open_link(yk_device *device, int member, int members, char why[YK_REASON_SIZE])
{
    const yk_cuda_device *gpu = yk_cuda(device);
    yk_link *link = malloc(sizeof *link);
    if (!link) {
        snprintf(why, YK_REASON_SIZE, "out of host memory");
        return NULL;
    }
    *link = (yk_link){
        .view = {.base = *device,
                 .architecture = gpu->architecture,
                 .multiprocessors = gpu->multiprocessors,
                 .shared_memory_limit = gpu->shared_memory_limit,
                 .turing = gpu->turing},
        .member = member,
        .members = members,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (yk_cuda_enter(&link->view.base))
        make_stream(link);
    if (outcome(link, why))
        return link;
    close_link(link);
    return NULL;
}

static bool make_id(yk_link *link, char id[YK_LINK_ID_SIZE], char why[YK_REASON_SIZE])
{
    yk_nccl_id made = {""};
    _Static_assert(sizeof made == YK_LINK_ID_SIZE, "the id is sent as it is");
    if (yk_cuda_enter(&link->view.base) && check(link, nccl.GetUniqueId(&made), "start"))
        memcpy(id, &made, sizeof made);
    return outcome(link, why);
}

static void convert(yk_link *link, yk_matrix out, yk_matrix x, int64_t rows, int64_t cols)
{
    yk_cuda_copy(&link->view.base, &(yk_copy_args){.out = out, .x = x, .rows = rows, .cols = cols});
}

/* The driver loads a kernel at its first launch, which must not come behind a collective that the
 * other members have yet to start. */
static void load_conversions(yk_link *link)
{
    const yk_matrix fp32 = {
        .data = link->trial_memory, .dtype = YK_F32, .stride = WARM_UP_ELEMENTS};
    const yk_matrix bf16 = {.data = link->trial_memory + YK_LINK_TRIAL_SIZE / 2,
                            .dtype = YK_BF16,
                            .stride = WARM_UP_ELEMENTS};
    yk_cuda_zero(&link->view.base, fp32.data, WARM_UP_ELEMENTS * sizeof(float));
    convert(link, bf16, fp32, 1, WARM_UP_ELEMENTS);
    convert(link, fp32, bf16, 1, WARM_UP_ELEMENTS);
}

static bool join(yk_link *link, const char id[YK_LINK_ID_SIZE], char why[YK_REASON_SIZE])
{
    yk_device *view = &link->view.base;
    yk_nccl_id given;
    yk_nccl_comm *comm = NULL;
    void *memory = NULL;
    memcpy(&given, id, sizeof given);
    if (!yk_cuda_enter(view) ||
        !check(link, nccl.CommInitRank(&comm, link->members, given, link->member),
               "join the ranks"))
        return outcome(link, why);
    link->comm = comm;
    if (yk_cuda_check(view, cudaMalloc(&memory, YK_LINK_TRIAL_SIZE), "allocating for NCCL")) {
        link->trial_memory = memory;
        load_conversions(link);
    }
    return outcome(link, why);
}

/* NCCL works in place if the own part lies where it does within the whole. */
static int call_nccl(const yk_link *link, yk_nccl_comm *comm, const yk_collective *job)
{
    size_t count = (size_t)job->count, width = yk_dtype_size(job->dtype);
    size_t part = count / (size_t)link->members;
    char *all = job->data, *own = all + (size_t)link->member * part * width;
    cudaStream_t stream = link->view.stream;
    bool is_even = job->owner == YK_EVEN_PARTS;
    int type = job->dtype == YK_BF16 ? YK_NCCL_BF16 : YK_NCCL_FLOATS;
    if (job->kind == YK_SUM_ALL)
        return nccl.AllReduce(all, all, count, type, YK_NCCL_SUM, comm, stream);
    if (job->kind == YK_SUM_TO_PARTS && is_even)
        return nccl.ReduceScatter(all, own, part, type, YK_NCCL_SUM, comm, stream);
    if (job->kind == YK_SUM_TO_PARTS)
        return nccl.Reduce(all, all, count, type, YK_NCCL_SUM, job->owner, comm, stream);
    if (is_even)
        return nccl.AllGather(own, all, part * width, YK_NCCL_BYTES, comm, stream);
    return nccl.Broadcast(all, all, count * width, YK_NCCL_BYTES, job->owner, comm, stream);
}

static void enqueue_as_it_is(yk_link *link, const yk_collective *job)
{
    if (link->view.base.failure[0])
        return;
    pthread_mutex_lock(&link->lock);
    yk_nccl_comm *comm = link->comm;
    if (comm)
        check(link, call_nccl(link, comm, job), "start a collective");
    pthread_mutex_unlock(&link->lock);
}

/* The conversions to bf16 and back run on the link's stream too, so the device's own work never
 * waits. */
static void enqueue_as_bf16(yk_link *link, const yk_collective *job)
{
    const int64_t rows = yk_rows_of_sum(job, link->members), own_row = rows > 1 ? link->member : 0;
    const int64_t first = job->bf16_columns.first, cols = job->bf16_columns.count;
    const yk_matrix data = {.data = job->data, .dtype = YK_F32, .stride = job->count / rows};
    const yk_matrix staged = {.data = job->staging, .dtype = YK_BF16, .stride = cols};
    convert(link, staged, yk_matrix_from(data, 0, first), rows, cols);
    enqueue_as_it_is(link, &(yk_collective){.kind = job->kind,
                                            .data = staged.data,
                                            .count = rows * cols,
                                            .dtype = YK_BF16,
                                            .owner = job->owner});
    if (job->kind == YK_SUM_ALL || rows > 1 || job->owner == link->member)
        convert(link, yk_matrix_from(data, own_row, first), yk_matrix_from(staged, own_row, 0), 1,
                cols);
}

static void enqueue(yk_link *link, const yk_collective *job)
{
    if (job->bf16_columns.count)
        enqueue_as_bf16(link, job);
    else
        enqueue_as_it_is(link, job);
}

/* A copy of pageable memory waits inside the driver, so none is queued behind a collective. */
static void copy_when_idle(yk_link *link, void *to, const void *from, size_t size,
                           enum cudaMemcpyKind kind)
{
    if (!yk_cuda_enter(&link->view.base))
        return;
    cudaError_t status = cudaStreamSynchronize(link->view.stream);
    if (status == cudaSuccess)
        status = cudaMemcpyAsync(to, from, size, kind, link->view.stream);
    if (status == cudaSuccess)
        status = cudaStreamSynchronize(link->view.stream);
    yk_cuda_check(&link->view.base, status, "a trial of NCCL");
}

static bool try_collective(yk_link *link, const yk_collective *on_host, char why[YK_REASON_SIZE])
{
    size_t size = (size_t)on_host->count * yk_dtype_size(on_host->dtype);
    yk_collective job = *on_host;
    job.data = link->trial_memory;
    job.staging = link->trial_memory + size;
    copy_when_idle(link, job.data, on_host->data, size, cudaMemcpyHostToDevice);
    enqueue(link, &job);
    copy_when_idle(link, on_host->data, job.data, size, cudaMemcpyDeviceToHost);
    return outcome(link, why);
}

static void start(yk_link *link, yk_device *device, const yk_collective *job, int slot)
{
    const char *what = "starting a collective";
    char why[YK_REASON_SIZE];
    if (!yk_cuda_enter(device) ||
        !yk_cuda_check(device, cudaEventRecord(link->ready, yk_cuda(device)->stream), what) ||
        !yk_cuda_check(device, cudaStreamWaitEvent(link->view.stream, link->ready, 0), what))
        return;
    enqueue(link, job);
    if (!outcome(link, why) && link->comm) /* after an abort, its cause says more */
        yk_cuda_fail(device, "%s", why);
    yk_cuda_check(device, cudaEventRecord(link->done[slot], link->view.stream), what);
}

static void follow(yk_link *link, yk_device *device, int slot)
{
    if (yk_cuda_enter(device))
        yk_cuda_check(device, cudaStreamWaitEvent(yk_cuda(device)->stream, link->done[slot], 0),
                      "waiting for a collective");
}

static yk_link_state poll_link(yk_link *link, int slot, char why[YK_REASON_SIZE])
{
    int problem = YK_NCCL_SUCCESS, index = link->view.base.index;
    cudaSetDevice(index);
    cudaError_t status = cudaEventQuery(link->done[slot]);
    if (status == cudaSuccess)
        return YK_FINISHED;
    if (status != cudaErrorNotReady) {
        snprintf(why, YK_REASON_SIZE, "GPU %d failed: %s (CUDA error %d)", index,
                 cudaGetErrorString(status), (int)status);
        return YK_BROKEN;
    }
    if (pthread_mutex_trylock(&link->lock) == 0) {
        yk_nccl_comm *comm = link->comm;
        if (comm)
            nccl.CommGetAsyncError(comm, &problem);
        pthread_mutex_unlock(&link->lock);
    }
    if (problem == YK_NCCL_SUCCESS || problem == YK_NCCL_IN_PROGRESS)
        return YK_RUNNING;
    snprintf(why, YK_REASON_SIZE, "NCCL failed on GPU %d: %s; " HINT, index,
             nccl.GetErrorString(problem));
    return YK_BROKEN;
}

/* A call that keeps the lock for a second is waiting for its peers to connect, and only the abort
 * can end it. Nothing here gives the driver work first, since another thread may be holding it up.
 */
static void abort_link(yk_link *link)
{
    struct timespec limit;
    timespec_get(&limit, TIME_UTC);
    limit.tv_sec++;
    bool is_locked = pthread_mutex_timedlock(&link->lock, &limit) == 0;
    yk_nccl_comm *comm = atomic_exchange(&link->comm, NULL);
    if (is_locked)
        pthread_mutex_unlock(&link->lock);
    if (!comm)
        return;
    /* NCCL goes back to the thread's GPU afterwards, which would open a context on GPU 0. */
    cudaSetDevice(link->view.base.index);
    nccl.CommAbort(comm);
}

const yk_link_table yk_cuda_nccl = {
    .load = load,
    .is_slow = is_slow,
    .open = open_link,
    .make_id = make_id,
    .join = join,
    .try_collective = try_collective,
    .close = close_link,
    .start = start,
    .follow = follow,
    .poll = poll_link,
    .abort = abort_link,
};
