#include "base/system.h"

#include <limits.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double yk_seconds(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

double yk_cpu_seconds(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

double yk_calendar_seconds(void)
{
    return read_clock(CLOCK_REALTIME);
}

const char *yk_getenv(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Reads "N" as N and "N M" as N / M. No file, "max" and -1 all mean no limit. */
static double read_limit(const char *group, const char *name)
{
    char path[PATH_MAX + 64], line[64] = "", *rest = line;
    snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    double amount = fgets(line, sizeof line, file) ? strtod(line, &rest) : 0;
    fclose(file);
    if (amount <= 0)
        return INFINITY;
    double period = strtod(rest, NULL);
    return period > 0 ? amount / period : amount;
}

/* The number after `key` at the start of one of the file's lines, or `otherwise`. */
static double read_keyed(const char *folder, const char *name, const char *key, double otherwise)
{
    char text[PATH_MAX + 64];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return otherwise;
    while (fgets(text, sizeof text, file))
        if (!strncmp(text, key, strlen(key)))
            otherwise = strtod(text + strlen(key), NULL);
    fclose(file);
    return otherwise;
}

/* The least that `measure` gives for the folders of this process's cgroup and its parents, in
 * version 2 and under version 1's `controller`. A container sees its own group as the root. */
static double least_of_cgroups(const char *controller, double (*measure)(const char *group))
{
    const char *root = yk_getenv("YOKE_CGROUP_ROOT");
    char line[PATH_MAX], group[PATH_MAX];
    double least = INFINITY;
    FILE *file = fopen("/proc/self/cgroup", "re");
    for (bool more = true; more;) {
        more = file && fgets(line, sizeof line, file);
        if (!more)
            snprintf(line, sizeof line, "0::"); /* the root, even if the file cannot be read */
        char *path = line + strcspn(line, "/");
        bool is_old = strncmp(line, "0::", 3) != 0;
        if (is_old && !memmem(line, (size_t)(path - line), controller, strlen(controller)))
            continue;
        for (char *end = path + strcspn(path, "\n"); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(group, sizeof group, "%s/%s%s", root ? root : "/sys/fs/cgroup",
                     is_old ? controller : "", path);
            least = fmin(least, measure(group));
        }
    }
    if (file)
        fclose(file);
    return least;
}

static double cores_of(const char *group)
{
    double old_quota = read_limit(group, "cpu.cfs_quota_us");
    return isfinite(old_quota) ? old_quota / read_limit(group, "cpu.cfs_period_us")
                               : read_limit(group, "cpu.max");
}

static double memory_of(const char *group)
{
    return fmin(read_limit(group, "memory.max"), read_limit(group, "memory.limit_in_bytes"));
}

/* Cached files do not count, since they make way. */
static double spare_memory_of(const char *group)
{
    return memory_of(group) - read_keyed(group, "memory.stat", "anon ", 0) -
           read_keyed(group, "memory.stat", "shmem ", 0) -
           read_keyed(group, "memory.stat", "total_rss ", 0);
}

static int thread_count;
static bool is_count_given;
static _Thread_local int core_sharers = 1;

static void count_threads(void)
{
    const char *asked = yk_getenv("OMP_NUM_THREADS");
    long count = asked ? strtol(asked, NULL, 10) : 0;
    if (count > 0 && count <= 4096) {
        thread_count = (int)count;
        is_count_given = true;
        return;
    }
    double quota = least_of_cgroups("cpu", cores_of);
    thread_count = (int)fmax(1, fmin(omp_get_num_procs(), ceil(quota)));
}

int yk_thread_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_threads);
    return is_count_given ? thread_count : (int)fmax(1, floor((double)thread_count / core_sharers));
}

void yk_share_cores(int sharers)
{
    core_sharers = sharers;
}

size_t yk_memory_limit(void)
{
    double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (size_t)fmin(physical, least_of_cgroups("memory", memory_of));
}

size_t yk_private_memory(void)
{
    return (size_t)(1024 * read_keyed("/proc/self", "status", "RssAnon:", 0));
}

size_t yk_spare_memory(void)
{
    double available = 1024 * read_keyed("/proc", "meminfo", "MemAvailable:", 0x1p50);
    return (size_t)fmax(0, fmin(available, least_of_cgroups("memory", spare_memory_of)));
}

void yk_discard_pages(void *memory, size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t before_first = (page - (uintptr_t)memory % page) % page;
    if (size >= before_first + page)
        madvise((char *)memory + before_first, (size - before_first) / page * page, MADV_DONTNEED);
}
