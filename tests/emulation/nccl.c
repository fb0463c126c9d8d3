/* Stands in for NCCL. Members leave their inputs as files in a folder, which the id names. Like the
 * real one, it waits for a dead peer until it is aborted. */
#include "backend/cuda/nccl.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "emulation.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE(result, name, parameters) result nccl##name parameters;
YK_NCCL_FUNCTIONS(DECLARE)

enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, MOST_COMMS = 64, EVERYONE = -1 };

struct yk_nccl_comm {
    yk_nccl_id folder;
    int member, members, device;
    long started;
    atomic_bool is_aborted;
};

/* What all members must agree on. */
typedef struct {
    size_t in_size, out_size;
    int sums, root;
} shape;

typedef struct {
    shape shape;
    yk_nccl_comm *comm;
    const char *in;
    char *out;
    long number;
    bool is_posted;
} collective;

typedef struct {
    char text[sizeof(yk_nccl_id) + 64];
} path;

static path path_of(const yk_nccl_comm *comm, long number, int member)
{
    path p;
    snprintf(p.text, sizeof p.text, "%s/%ld.%d", comm->folder.bytes, number, member);
    return p;
}

static void post(const collective *c)
{
    const path draft = path_of(c->comm, -1, c->comm->member);
    FILE *file = fopen(draft.text, "wb");
    if (!file || fwrite(&c->shape, sizeof c->shape, 1, file) != 1 ||
        fwrite(c->in, 1, c->shape.in_size, file) != c->shape.in_size || fclose(file) != 0 ||
        rename(draft.text, path_of(c->comm, c->number, c->comm->member).text) != 0)
        emu_fault("NCCL's folder cannot be written");
}

static void read_input(const collective *c, int member, void *input)
{
    shape theirs;
    FILE *file = fopen(path_of(c->comm, c->number, member).text, "rb");
    if (!file || fread(&theirs, sizeof theirs, 1, file) != 1 ||
        memcmp(&theirs, &c->shape, sizeof theirs) != 0 ||
        fread(input, 1, theirs.in_size, file) != theirs.in_size)
        emu_fault("the members started different collectives");
    fclose(file);
}

static void combine(const collective *c)
{
    const shape *s = &c->shape;
    size_t count = s->out_size / sizeof(float);
    size_t first = s->in_size > s->out_size ? count * (size_t)c->comm->member : 0;
    bool gets_sum = s->sums && (s->root == EVERYONE || s->root == c->comm->member);
    float *input = malloc(s->in_size + 1), *sums = (float *)c->out;
    for (int member = 0; member < c->comm->members; member++) {
        read_input(c, member, input);
        for (size_t i = 0; gets_sum && i < count; i++)
            sums[i] = (member ? sums[i] : 0) + input[first + i];
        if (!s->sums && (s->root == EVERYONE || s->root == member))
            memcpy(c->out + (s->root == EVERYONE ? s->in_size * (size_t)member : 0), input,
                   s->in_size);
    }
    free(input);
}

static bool attempt(void *data)
{
    collective *c = data;
    if (c->comm->is_aborted)
        return true;
    if (!c->is_posted)
        post(c);
    c->is_posted = true;
    for (int member = 0; member < c->comm->members; member++)
        if (access(path_of(c->comm, c->number, member).text, F_OK) != 0)
            return false;
    combine(c);
    unlink(path_of(c->comm, c->number - 1, c->comm->member).text); /* all have read it by now */
    return true;
}

static int start(shape s, const void *in, void *out, yk_nccl_comm *comm, cudaStream_t stream)
{
    const collective c = {s, comm, emu_reach(in, 1), emu_reach(out, 1), ++comm->started, false};
    if (comm->is_aborted || comm->device != emu_current_device())
        emu_fault("a communicator was used after its end, or on another device");
    emu_enqueue_waiting(stream, attempt, &c, sizeof c);
    return YK_NCCL_SUCCESS;
}

static int start_sum(shape s, int type, int op, const void *in, void *out, yk_nccl_comm *comm,
                     cudaStream_t stream)
{
    return type == YK_NCCL_FLOATS && op == YK_NCCL_SUM ? start(s, in, out, comm, stream)
                                                       : INVALID_ARGUMENT;
}

int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, yk_nccl_comm *comm,
                  cudaStream_t stream)
{
    return ncclReduce(in, out, count, type, op, EVERYONE, comm, stream);
}

int ncclReduce(const void *in, void *out, size_t count, int type, int op, int root,
               yk_nccl_comm *comm, cudaStream_t stream)
{
    return start_sum((shape){count * sizeof(float), count * sizeof(float), true, root}, type, op,
                     in, out, comm, stream);
}

int ncclReduceScatter(const void *in, void *out, size_t part, int type, int op, yk_nccl_comm *comm,
                      cudaStream_t stream)
{
    size_t size = part * sizeof(float);
    if (out != (const char *)in + size * (size_t)comm->member)
        return INVALID_ARGUMENT;
    return start_sum((shape){size * (size_t)comm->members, size, true, EVERYONE}, type, op, in, out,
                     comm, stream);
}

int ncclAllGather(const void *in, void *out, size_t part, int type, yk_nccl_comm *comm,
                  cudaStream_t stream)
{
    if (type != YK_NCCL_BYTES || in != (char *)out + part * (size_t)comm->member)
        return INVALID_ARGUMENT;
    return start((shape){part, part * (size_t)comm->members, false, EVERYONE}, in, out, comm,
                 stream);
}

int ncclBroadcast(const void *in, void *out, size_t count, int type, int root, yk_nccl_comm *comm,
                  cudaStream_t stream)
{
    return type == YK_NCCL_BYTES ? start((shape){count, count, false, root}, in, out, comm, stream)
                                 : INVALID_ARGUMENT;
}

int ncclGetVersion(int *version)
{
    *version = 20000;
    return YK_NCCL_SUCCESS;
}

const char *ncclGetErrorString(int status)
{
    return status == INVALID_ARGUMENT ? "invalid argument" : "an emulated failure";
}

int ncclGetUniqueId(yk_nccl_id *id)
{
    const char *folder = getenv("YOKE_EMULATED_NCCL_FOLDER");
    snprintf(id->bytes, sizeof id->bytes, "%s/nccl-XXXXXX", folder ? folder : ".");
    return mkdtemp(id->bytes) ? YK_NCCL_SUCCESS : SYSTEM_ERROR;
}

/* None is ever freed, since a stream may still have its work. */
int ncclCommInitRank(yk_nccl_comm **comm, int members, yk_nccl_id id, int member)
{
    static yk_nccl_comm comms[MOST_COMMS];
    static atomic_int used;
    int index = used++;
    if (index >= MOST_COMMS || access(id.bytes, W_OK) != 0)
        return SYSTEM_ERROR;
    *comm = &comms[index];
    **comm = (yk_nccl_comm){id, member, members, .device = emu_current_device()};
    return YK_NCCL_SUCCESS;
}

int ncclCommGetAsyncError(yk_nccl_comm *comm, int *status)
{
    *status = access(comm->folder.bytes, F_OK) == 0 ? YK_NCCL_SUCCESS : SYSTEM_ERROR;
    return YK_NCCL_SUCCESS;
}

int ncclCommAbort(yk_nccl_comm *comm)
{
    if (atomic_exchange(&comm->is_aborted, true))
        emu_fault("a communicator was ended twice");
    return YK_NCCL_SUCCESS;
}

int ncclCommDestroy(yk_nccl_comm *comm)
{
    return ncclCommAbort(comm);
}
