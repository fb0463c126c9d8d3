#include "comm/placement.h"

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/device.h"
#include "base/log.h"
#include "yoke/environment.h"

static int count_asked_for(int *threads, const yk_launcher *launcher, const yoke_options *options)
{
    if (options->num_processes % launcher->processes)
        return yk_fail(YOKE_EINVALID,
                       "--num_processes is %d, and %s has started %d processes; remove the option, "
                       "or make it a multiple of %d",
                       (int)options->num_processes, launcher->name, launcher->processes,
                       launcher->processes);
    *threads = (int)options->num_processes / launcher->processes;
    return YOKE_OK;
}

static int refuse_count(int asked, int visible, const char *remedy)
{
    return yk_fail(YOKE_EINVALID, "%d GPUs are asked for on this host, and %d %s visible; %s",
                   asked, visible, visible == 1 ? "is" : "are",
                   visible ? remedy : "add --use_cpu to run the ranks on the CPU");
}

int yk_find_local_devices(yk_local_devices *devices, const yk_launcher *launcher,
                          const yoke_options *options)
{
    if (!options->use_cpu)
        YK_TRY(yoke_gpu_status());
    *devices = (yk_local_devices){1, .uses_cpu = options->use_cpu,
                                  .visible = options->use_cpu ? 0 : yk_count_gpus()};
    if (YK_GIVEN(options, num_processes)) {
        YK_TRY(count_asked_for(&devices->threads, launcher, options));
        if (!options->use_cpu && devices->threads > YK_MAX(devices->visible, 1))
            return refuse_count(devices->threads, devices->visible,
                                "lower --num_processes, or see CUDA_VISIBLE_DEVICES");
    } else if (launcher->name) {
        devices->awaits_share = true;
    } else if (devices->visible > 1) {
        devices->usable_count = yk_find_usable_gpus(devices->usable, YK_MOST_GPUS);
        devices->threads = YK_MAX(1, devices->usable_count);
    }
    return YOKE_OK;
}

static void add_machine(yk_hash *hash)
{
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        yk_hash_add_text(hash, fgets(boot, sizeof boot, file));
        fclose(file);
    }
}

/* By bus id, since Slurm numbers each task's GPUs from 0. Their order does not matter. */
static yk_digest name_gpus(int visible)
{
    uint64_t sum = 0;
    yk_hash hash;
    for (int i = 0; i < visible; i++) {
        char why[YK_REASON_SIZE], id[sizeof((yk_device *)0)->bus_id];
        yk_cuda_backend(why)->find_bus_id(i, id, sizeof id);
        sum += XXH3_64bits(id, strlen(id));
    }
    yk_hash_start(&hash);
    add_machine(&hash);
    yk_hash_add(&hash, &sum, sizeof sum);
    return yk_hash_finish(&hash);
}

/* Containers on one machine count as hosts of their own, since they cannot open each other's
 * memory. */
static yk_digest name_host(const char *name)
{
    static const char *const spaces[] = {"/proc/self/ns/net", "/proc/self/ns/pid"};
    yk_hash hash;
    yk_hash_start(&hash);
    yk_hash_add_text(&hash, name);
    add_machine(&hash);
    for (size_t i = 0; i < YK_COUNT(spaces); i++) {
        struct stat facts;
        if (stat(spaces[i], &facts) == 0)
            yk_hash_add(&hash, &facts.st_ino, sizeof facts.st_ino);
    }
    return yk_hash_finish(&hash);
}

yk_placement yk_own_placement(const yk_local_devices *devices, const yk_launcher *launcher,
                              const yoke_options *options)
{
    yk_placement placement;
    cpu_set_t cores;
    memset(&placement, 0, sizeof placement); /* its padding is sent too */
    CPU_ZERO(&cores);
    sched_getaffinity(0, sizeof cores, &cores);
    gethostname(placement.host_name, sizeof placement.host_name - 1);
    placement.host = name_host(placement.host_name);
    placement.cores = yk_digest_of(&cores, sizeof cores);
    placement.gpus = name_gpus(devices->visible);
    placement.pid = getpid();
    placement.local_process =
        options->local_rank >= 0 ? (int32_t)options->local_rank : launcher->local_process;
    placement.local_processes = launcher->local_processes;
    return placement;
}

static void count_neighbours(yk_rank *rank)
{
    const yk_placement *own = &rank->placements[rank->index];
    rank->local_index = rank->local_count = rank->core_sharers = 0;
    for (int i = 0; i < rank->count; i++) {
        if (strcmp(rank->placements[i].host.text, own->host.text) != 0)
            continue;
        rank->local_count++;
        rank->local_index += i < rank->index;
        rank->core_sharers += !strcmp(rank->placements[i].cores.text, own->cores.text);
    }
}

/* The place on its host of the process whose first rank is `first`. */
static int local_process_of(const yk_rank *rank, int first)
{
    const yk_placement *placement = &rank->placements[first];
    if (placement->local_process >= 0)
        return YK_MIN(placement->local_process, YK_MOST_RANKS);
    int earlier = 0;
    for (int i = 0; i < first; i += rank->threads)
        earlier += !strcmp(rank->placements[i].host.text, placement->host.text);
    return placement->local_processes > 0 ? earlier % placement->local_processes : earlier;
}

/* The processes that see the same GPUs as this one, and its place among them. */
typedef struct {
    int count, place;
} sharers;

static sharers find_sharers(const yk_rank *rank)
{
    bool is_counted[YK_MOST_RANKS + 1] = {false};
    const int own = local_process_of(rank, rank->index - rank->index % rank->threads);
    sharers found = {1, 0};
    is_counted[own] = true;
    for (int i = 0; i < rank->count; i += rank->threads) {
        if (strcmp(rank->placements[i].gpus.text, rank->placements[rank->index].gpus.text) != 0)
            continue;
        int other = local_process_of(rank, i);
        found.count += !is_counted[other];
        found.place += !is_counted[other] && other < own;
        is_counted[other] = true;
    }
    return found;
}

int yk_divide_gpus(yk_rank *rank, const yk_local_devices *devices, int *threads)
{
    struct supply {
        int32_t gpus, processes;
    } own = {devices->visible, devices->visible ? find_sharers(rank).count : 1};
    YK_AUTO_FREE struct supply *all = yk_alloc((size_t)rank->count, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    YK_TRY(yk_share(rank, yk_everyone(rank), "dividing the GPUs", &own, sizeof own, all));
    *threads = yk_is_asked(rank, "mpi") ? 1 : YK_MOST_GPUS; /* MPI joins processes */
    for (int i = 0; i < rank->count; i++)
        *threads = YK_MAX(1, YK_MIN(*threads, all[i].gpus / all[i].processes));
    for (int i = 0; i < rank->count; i++) {
        int idle = all[i].gpus - *threads * all[i].processes;
        if (idle <= 0)
            continue;
        yk_log_warning("%d of %d GPUs on %.63s stay idle, since each process of this job can take "
                       "only %d; start one process for each GPU to use them all",
                       idle, all[i].gpus, rank->placements[i].host_name, *threads);
        break;
    }
    return YOKE_OK;
}

int yk_take_placement(yk_rank *rank, const yk_local_devices *devices)
{
    int thread = rank->index % rank->threads;
    count_neighbours(rank);
    if (!devices->visible)
        rank->gpu = devices->uses_cpu ? YK_THE_CPU : YK_ANY_DEVICE;
    else if (devices->usable_count)
        rank->gpu = devices->usable[thread];
    else if (rank->count == 1)
        rank->gpu = YK_ANY_DEVICE;
    else if (devices->visible == rank->threads) /* the launcher may have hidden the others */
        rank->gpu = thread;
    else
        rank->gpu = find_sharers(rank).place * rank->threads + thread;
    if (rank->gpu >= devices->visible)
        return refuse_count(YK_MAX(rank->local_count, rank->gpu + 1), devices->visible,
                            "start fewer processes, or run without a launcher to use every GPU");
    return YOKE_OK;
}
