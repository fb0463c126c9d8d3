/* Links between three emulated GPUs, whose ranks are threads. */
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <unistd.h>

#include "comm/check.h"
#include "comm/comm.h"
#include "testing.h"

enum { GPUS = 3, PART = 640, COUNT = GPUS * PART, ROOM = 800, LATE_MICROSECONDS = 100000 };

typedef struct {
    yk_device *device;
    yk_comm *comm;
    float *data;
    void *staging;
} member;

typedef int (*work)(member *);

static void set_beside_tests(const char *variable, const char *file)
{
    char program[PATH_MAX] = "", path[PATH_MAX + 64];
    assert_true(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    snprintf(path, sizeof path, "%s/../%s", dirname(program), file);
    setenv(variable, path, true);
}

static void use_emulated_gpus(void **state)
{
    set_beside_tests("YOKE_CUDA_MODULE", "libyoke_cuda_emulated.so");
    set_beside_tests("YOKE_NCCL_LIBRARY", "libemulated_nccl.so");
    setenv("YOKE_EMULATED_NCCL_FOLDER", *state, true);
    setenv("YOKE_EMULATED_GPU", "t4", true);
    setenv("YOKE_EMULATED_GPU_COUNT", "3", true);
    unsetenv("YOKE_EMULATED_NCCL_FAULT");
}

/* cmocka's asserts belong to one thread, so ranks only return codes. */
static int run_rank(void *user)
{
    yk_rank *rank = yk_this_rank();
    member m = {0};
    YK_TRY(yk_device_open(&m.device, rank->gpu));
    m.data = yk_device_alloc(m.device, COUNT * sizeof(float), "data");
    m.staging = yk_device_alloc(m.device, ROOM * sizeof(uint16_t), "staging");
    int status = yk_comm_open(&m.comm, rank, m.device, yk_everyone(rank), true);
    if (!status)
        status = (*(work *)user)(&m);
    yk_comm_close(m.comm);
    yk_device_release(m.device, m.data, COUNT * sizeof(float));
    yk_device_release(m.device, m.staging, ROOM * sizeof(uint16_t));
    yk_device_close(m.device);
    return status;
}

static void launch(work run)
{
    yoke_options *options;
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_set(options, "ddp_backend", "nccl"));
    assert_ok(yoke_options_set(options, "ddp_timeout", "20"));
    assert_ok(yoke_launch(options, run_rank, NULL, &run));
    yoke_options_free(options);
}

static yk_collective sum_of(const member *m, yk_collective_kind kind, int owner)
{
    return (yk_collective){
        .kind = kind, .data = m->data, .count = COUNT, .dtype = YK_F32, .owner = owner};
}

static void allocate_and_free(yk_device *device)
{
    yk_device_release(device, yk_device_alloc(device, 1, "a test"), 1);
}

/* Without the first barrier, the late rank's release waits for the others' collective. Without the
 * second, an early rank's release holds up the launch of one that is still connecting. */
static int free_around_collectives(member *m)
{
    for (int late = 0; late < GPUS; late++) {
        if (yoke_rank() == late)
            usleep(LATE_MICROSECONDS);
        allocate_and_free(m->device);
        yk_collective sum = sum_of(m, YK_SUM_ALL, YK_EVEN_PARTS);
        sum.count = 1 << late;
        yk_comm_start(m->comm, sum);
        allocate_and_free(m->device);
        yk_comm_start(m->comm, sum);
    }
    yk_comm_settle(m->comm);
    return yk_comm_await_all(m->comm);
}

static void freeing_memory_around_collectives_does_not_deadlock(void **state)
{
    use_emulated_gpus(state);
    launch(free_around_collectives);
}

/* From far below fp16's range to far above it, with few enough bits that every sum is exact. */
static float term_at(int i)
{
    return i == COUNT - 1 ? INFINITY : ldexpf((float)(i % 2 ? 5 : -3), i % 199 - 99);
}

static int check_bf16_sum(member *m, yk_collective_kind kind, int owner)
{
    const yk_backend *backend = m->device->backend;
    float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = term_at(i) * (float)(yoke_rank() + 1);
    backend->upload(m->device, m->data, values, sizeof values);
    YK_TRY(yk_comm_await(m->comm,
                         yk_comm_start_as_bf16(m->comm, sum_of(m, kind, owner), m->staging, ROOM)));
    backend->download(m->device, values, m->data, sizeof values);
    const yk_range own =
        kind == YK_SUM_ALL ? (yk_range){0, COUNT} : yk_part_of(COUNT, owner, yoke_rank(), GPUS);
    for (int i = (int)own.first; i < own.first + own.count; i++)
        if (values[i] != term_at(i) * (1 + 2 + 3))
            return yk_fail(YOKE_EDEVICE, "element %d is %g", i, (double)values[i]);
    return YOKE_OK;
}

static int check_bf16_sums(member *m)
{
    YK_TRY(check_bf16_sum(m, YK_SUM_ALL, YK_EVEN_PARTS));
    YK_TRY(check_bf16_sum(m, YK_SUM_TO_PARTS, YK_EVEN_PARTS));
    return check_bf16_sum(m, YK_SUM_TO_PARTS, 1);
}

static void bf16_sums_go_in_pieces_and_keep_their_range(void **state)
{
    use_emulated_gpus(state);
    launch(check_bf16_sums);
}

static int do_nothing(member *m)
{
    (void)m;
    return YOKE_OK;
}

static void on_one_host_nccl_is_kept_to_loopback_unless_told_otherwise(void **state)
{
    use_emulated_gpus(state);
    setenv("NCCL_SOCKET_IFNAME", "eth1", true);
    launch(do_nothing);
    assert_string_equal(getenv("NCCL_SOCKET_IFNAME"), "eth1");
    unsetenv("NCCL_SOCKET_IFNAME");
    launch(do_nothing);
    assert_string_equal(getenv("NCCL_SOCKET_IFNAME"), "lo");
}

static void the_check_finds_each_planted_fault(void **state)
{
    static const char *const faults[][2] = {
        {"join-fails", "could not join the ranks on GPU 2"},
        {"wrong-all-reduce", "trial all-reduce by"},
        {"wrong-reduce-scatter", "trial reduce-scatter by"},
        {"wrong-reduce", "trial reduce by"},
        {"wrong-all-gather", "trial all-gather by"},
        {"wrong-broadcast", "trial broadcast by"},
        {"wrong-bf16", "trial all-reduce in bf16 by"},
    };
    char line[YK_CHECK_LINE_SIZE];
    use_emulated_gpus(state);
    assert_true(yk_check_collectives(line));
    assert_string_equal(line, "collectives between 3 GPUs by NCCL 2.25.1 passed");
    for (size_t i = 0; i < YK_COUNT(faults); i++) {
        setenv("YOKE_EMULATED_NCCL_FAULT", faults[i][0], true);
        assert_false(yk_check_collectives(line));
        assert_non_null(strstr(line, faults[i][1]));
    }
    setenv("YOKE_EMULATED_GPU_COUNT", "1", true);
    assert_true(yk_check_collectives(line));
    assert_non_null(strstr(line, "not tried"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(freeing_memory_around_collectives_does_not_deadlock),
        test_in_folder(bf16_sums_go_in_pieces_and_keep_their_range),
        test_in_folder(on_one_host_nccl_is_kept_to_loopback_unless_told_otherwise),
        test_in_folder(the_check_finds_each_planted_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
