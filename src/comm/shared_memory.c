/* Collectives through memory that has no name, so that it goes with the last rank. Each round, the
 * members write into their own slots, meet, and read each other's. Two banks of slots take turns,
 * so one meeting a round is enough. */
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "comm/transport.h"

enum { SLOT_SIZE = 1 << 20, PAGE = 4096, SPINS = 2000, NAP_NANOSECONDS = 100000000 };

typedef struct {
    atomic_uint arrived, round;
} meeting;

typedef struct {
    yk_transport base;
    char *memory;
    size_t size;
    unsigned round;
} channel;

static char *slot_of(const channel *c, unsigned round, int member)
{
    return c->memory + PAGE + ((round & 1) * (size_t)c->base.members + (size_t)member) * SLOT_SIZE;
}

static int meet(channel *c)
{
    meeting *m = (meeting *)c->memory;
    unsigned round = c->round++;
    if (++m->arrived == (unsigned)c->base.members) {
        m->arrived = 0;
        m->round = round + 1;
        syscall(SYS_futex, &m->round, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return YOKE_OK;
    }
    for (int i = 0; i < SPINS; i++)
        if (m->round != round)
            return YOKE_OK;
    YK_WAITING(wait, c->base.control);
    while (m->round == round) {
        YK_TRY(yk_wait_check(&wait));
        syscall(SYS_futex, &m->round, FUTEX_WAIT, round, &(struct timespec){0, NAP_NANOSECONDS},
                NULL, 0);
    }
    return YOKE_OK;
}

/* Up to `most` elements of a member's part, from `done` on. */
static yk_range piece_of(const channel *c, const yk_collective *job, int member, int64_t done,
                         int64_t most)
{
    yk_range part = yk_part_of(job->count, job->owner, member, c->base.members);
    return (yk_range){part.first + YK_MIN(done, part.count),
                      YK_MAX(0, YK_MIN(most, part.count - done))};
}

static int64_t longest_part(const channel *c, const yk_collective *job)
{
    return job->owner == YK_EVEN_PARTS ? yk_ceil_div(job->count, c->base.members) : job->count;
}

static int sum_to_parts(channel *c, const yk_collective *job)
{
    const int self = c->base.member, members = c->base.members;
    const bool is_even = job->owner == YK_EVEN_PARTS;
    const int64_t most = SLOT_SIZE / (int64_t)sizeof(float) / (is_even ? members : 1);
    float *data = job->data;
    for (int64_t done = 0; done < longest_part(c, job); done += most) {
        unsigned round = c->round;
        for (int to = 0; to < members; to++) {
            yk_range piece = piece_of(c, job, to, done, most);
            if (to != self)
                memcpy((float *)slot_of(c, round, self) + (is_even ? to * most : 0),
                       data + piece.first, (size_t)piece.count * sizeof *data);
        }
        YK_TRY(meet(c));
        yk_range own = piece_of(c, job, self, done, most);
        for (int from = 0; from < members; from++) {
            const float *more = (float *)slot_of(c, round, from) + (is_even ? self * most : 0);
            int64_t count = from == self ? 0 : own.count;
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                data[own.first + i] += more[i];
        }
    }
    return YOKE_OK;
}

static int gather_parts(channel *c, const yk_collective *job)
{
    const int64_t width = (int64_t)yk_dtype_size(job->dtype), most = SLOT_SIZE / width;
    char *data = job->data;
    for (int64_t done = 0; done < longest_part(c, job); done += most) {
        unsigned round = c->round;
        yk_range own = piece_of(c, job, c->base.member, done, most);
        memcpy(slot_of(c, round, c->base.member), data + own.first * width,
               (size_t)(own.count * width));
        YK_TRY(meet(c));
        for (int from = 0; from < c->base.members; from++) {
            yk_range piece = piece_of(c, job, from, done, most);
            if (from != c->base.member)
                memcpy(data + piece.first * width, slot_of(c, round, from),
                       (size_t)(piece.count * width));
        }
    }
    return YOKE_OK;
}

static int run(yk_transport *transport, const yk_collective *job)
{
    channel *c = (channel *)transport;
    if (job->kind != YK_GATHER_PARTS)
        YK_TRY(sum_to_parts(c, job));
    return job->kind == YK_SUM_TO_PARTS ? YOKE_OK : gather_parts(c, job);
}

static void release(yk_transport *transport)
{
    channel *c = (channel *)transport;
    if (c->memory != MAP_FAILED)
        munmap(c->memory, c->size);
    free(c);
}

/* `*fd` stays open in the first member until the others have opened it through /proc. */
static int map_memory(channel *c, yk_rank *rank, yk_group group, int *fd, bool *has_failed)
{
    char path[64] = "";
    if (c->base.member == 0 && (*fd = memfd_create("yoke", MFD_CLOEXEC)) >= 0 &&
        fchmod(*fd, S_IRUSR | S_IWUSR) == 0 && ftruncate(*fd, (off_t)c->size) == 0)
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), *fd);
    YK_TRY(yk_broadcast(rank, group, "sharing memory", 0, path, sizeof path));
    if (c->base.member > 0)
        *fd = open(path, O_RDWR | O_CLOEXEC);
    if (*path && *fd >= 0)
        c->memory = mmap(NULL, c->size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    YK_AUTO_FREE bool *failures = yk_alloc((size_t)group.count, sizeof *failures);
    if (!failures)
        return YOKE_ENOMEM;
    YK_TRY(yk_share(rank, group, "opening shared memory", &(bool){c->memory == MAP_FAILED},
                    sizeof *failures, failures));
    *has_failed = memchr(failures, true, (size_t)group.count) != NULL;
    return YOKE_OK;
}

int yk_shared_memory_open(yk_transport **out, yk_rank *rank, yk_group group)
{
    channel *c = yk_alloc(1, sizeof *c);
    int fd = -1;
    bool has_failed = true;
    if (!c)
        return YOKE_ENOMEM;
    *c = (channel){
        {"shared memory", rank->control, yk_member_of(rank, group), group.count, run, release},
        MAP_FAILED,
        .size = PAGE + 2 * (size_t)group.count * SLOT_SIZE};
    int status = map_memory(c, rank, group, &fd, &has_failed);
    if (fd >= 0)
        close(fd);
    if (has_failed)
        release(&c->base);
    *out = has_failed ? NULL : &c->base;
    return status;
}
