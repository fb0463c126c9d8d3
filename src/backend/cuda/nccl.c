/* Collectives by NCCL, on a stream of their own. */
#include "backend/cuda/nccl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/state.h"

#define HINT "NCCL_DEBUG=WARN says more, and --ddp_backend gloo avoids NCCL"

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FIELD(result, name, parameters) result(*name) parameters;
static struct {
    YK_NCCL_FUNCTIONS(FIELD)
    bool is_loaded;
    char text[YK_REASON_SIZE];
} nccl;

struct yk_link {
    yk_device *device;
    int member, members;
    cudaStream_t stream;
    cudaEvent_t ready, done[YK_LINK_SLOTS];
    pthread_mutex_t lock; /* since aborting frees the communicator */
    yk_nccl_comm *comm;
};

static void load_once(void)
{
    const char *chosen = getenv("YOKE_NCCL_LIBRARY");
    const char *file = chosen && *chosen ? chosen : "libnccl.so.2";
    void *library = yk_cuda_open_library(file);
    int version = 0;
    nccl.is_loaded = library != NULL;
#define FIND(result, name, parameters) \
    nccl.is_loaded =                   \
        nccl.is_loaded && (nccl.name = (__typeof__(nccl.name))dlsym(library, "nccl" #name));
    YK_NCCL_FUNCTIONS(FIND)
    if (nccl.is_loaded && nccl.GetVersion(&version) == YK_NCCL_SUCCESS)
        snprintf(nccl.text, sizeof nccl.text, "NCCL %d.%d.%d", version / 10000, version / 100 % 100,
                 version % 100);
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

static bool check(yk_device *device, int status, const char *what)
{
    return status == YK_NCCL_SUCCESS ||
           yk_cuda_fail(device, "NCCL could not %s on GPU %d: %s; " HINT, what, device->index,
                        nccl.GetErrorString(status));
}

static void make_id(yk_device *device, char id[YK_LINK_ID_SIZE])
{
    yk_nccl_id made = {""};
    _Static_assert(sizeof made == YK_LINK_ID_SIZE, "the id is sent as it is");
    if (yk_cuda_enter(device) && check(device, nccl.GetUniqueId(&made), "start"))
        memcpy(id, &made, sizeof made);
}

static void close_link(yk_link *link)
{
    cudaSetDevice(link->device->index);
    if (link->stream)
        cudaStreamSynchronize(link->stream);
    if (link->comm)
        nccl.CommDestroy(link->comm);
    for (int i = 0; i < YK_LINK_SLOTS && link->done[i]; i++)
        cudaEventDestroy(link->done[i]);
    if (link->ready)
        cudaEventDestroy(link->ready);
    if (link->stream)
        cudaStreamDestroy(link->stream);
    free(link);
}

/* With the highest priority, so that a collective need not wait behind a long product. */
static bool make_stream(yk_link *link)
{
    int lowest, highest = 0;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithPriority(&link->stream, cudaStreamNonBlocking, highest);
    if (status == cudaSuccess)
        status = cudaEventCreateWithFlags(&link->ready, cudaEventDisableTiming);
    for (int i = 0; i < YK_LINK_SLOTS && status == cudaSuccess; i++)
        status = cudaEventCreateWithFlags(&link->done[i], cudaEventDisableTiming);
    return yk_cuda_check(link->device, status, "creating a stream for NCCL");
}

static yk_link *open_link(yk_device *device, const char id[YK_LINK_ID_SIZE], int member,
                          int members)
{
    yk_nccl_id given;
    yk_nccl_comm *comm = NULL;
    yk_link *link = malloc(sizeof *link);
    if (!link) {
        yk_cuda_fail(device, "out of host memory");
        return NULL;
    }
    *link = (yk_link){device, member, members, .lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(&given, id, sizeof given);
    if (!yk_cuda_enter(device) || !make_stream(link) ||
        !check(device, nccl.CommInitRank(&comm, members, given, member), "join the ranks")) {
        close_link(link);
        return NULL;
    }
    link->comm = comm;
    return link;
}

/* NCCL works in place if the own part lies where it does within the whole. */
static int enqueue(const yk_link *link, const yk_collective *job)
{
    size_t count = (size_t)job->count,
           width = job->dtype == YK_F32 ? sizeof(float) : sizeof(uint16_t);
    size_t part = count / (size_t)link->members;
    char *all = job->data, *own = all + (size_t)link->member * part * width;
    bool is_even = job->owner == YK_EVEN_PARTS;
    if (job->kind == YK_SUM_ALL)
        return nccl.AllReduce(all, all, count, YK_NCCL_FLOATS, YK_NCCL_SUM, link->comm,
                              link->stream);
    if (job->kind == YK_SUM_TO_PARTS && is_even)
        return nccl.ReduceScatter(all, own, part, YK_NCCL_FLOATS, YK_NCCL_SUM, link->comm,
                                  link->stream);
    if (job->kind == YK_SUM_TO_PARTS)
        return nccl.Reduce(all, all, count, YK_NCCL_FLOATS, YK_NCCL_SUM, job->owner, link->comm,
                           link->stream);
    if (is_even)
        return nccl.AllGather(own, all, part * width, YK_NCCL_BYTES, link->comm, link->stream);
    return nccl.Broadcast(all, all, count * width, YK_NCCL_BYTES, job->owner, link->comm,
                          link->stream);
}

static void start(yk_link *link, const yk_collective *job, int slot)
{
    const char *what = "starting a collective";
    yk_device *device = link->device;
    if (!yk_cuda_enter(device) ||
        !yk_cuda_check(device, cudaEventRecord(link->ready, yk_cuda(device)->stream), what) ||
        !yk_cuda_check(device, cudaStreamWaitEvent(link->stream, link->ready, 0), what))
        return;
    pthread_mutex_lock(&link->lock);
    if (link->comm)
        check(device, enqueue(link, job), "start a collective");
    pthread_mutex_unlock(&link->lock);
    yk_cuda_check(device, cudaEventRecord(link->done[slot], link->stream), what);
}

static void follow(yk_link *link, int slot)
{
    yk_device *device = link->device;
    if (yk_cuda_enter(device))
        yk_cuda_check(device, cudaStreamWaitEvent(yk_cuda(device)->stream, link->done[slot], 0),
                      "waiting for a collective");
}

static yk_link_state poll_link(yk_link *link, int slot, char why[YK_REASON_SIZE])
{
    int problem = YK_NCCL_SUCCESS, index = link->device->index;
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
        if (link->comm)
            nccl.CommGetAsyncError(link->comm, &problem);
        pthread_mutex_unlock(&link->lock);
    }
    if (problem == YK_NCCL_SUCCESS || problem == YK_NCCL_IN_PROGRESS)
        return YK_RUNNING;
    snprintf(why, YK_REASON_SIZE, "NCCL failed on GPU %d: %s; " HINT, index,
             nccl.GetErrorString(problem));
    return YK_BROKEN;
}

static void abort_link(yk_link *link)
{
    pthread_mutex_lock(&link->lock);
    cudaSetDevice(link->device->index);
    if (link->comm)
        nccl.CommAbort(link->comm);
    link->comm = NULL;
    pthread_mutex_unlock(&link->lock);
}

const yk_link_table yk_cuda_nccl = {load,  make_id, open_link, close_link,
                                    start, follow,  poll_link, abort_link};
