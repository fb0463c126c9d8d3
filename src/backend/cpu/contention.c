#include "backend/cpu/contention.h"

#include <fcntl.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/system.h"

/* The time between readings covers several of the scheduler's slices. A thread that shares its core
 * waits for about half of it. */
#define READING_SECONDS 0.04
#define CONTENDED_SHARE 0.15

/* A passing disturbance costs one short pause. A lasting one costs a reading's time of spinning
 * after each long pause. */
#define SHORTEST_PAUSE 0.25
#define LONGEST_PAUSE 4.0

/* How soon the spare team notices that the device is closing. */
enum { NAP_MICROSECONDS = 20000 };

struct yk_contention {
    int threads;
    bool is_off;
    double read_at; /* 0 if the next reading is the first, which only sets the starting point */
    double pause;   /* the last answer of yk_contention_pause() */
    bool has_spare_team;
    pthread_t spare_leader;
    atomic_bool is_pausing;
};

yk_contention *yk_contention_new(int threads)
{
    yk_contention *contention = yk_alloc(1, sizeof *contention);
    if (!contention)
        return NULL;
    contention->threads = threads;
    contention->is_off = threads < 2 || yk_getenv("OMP_WAIT_POLICY") || yk_getenv("GOMP_SPINCOUNT");
    return contention;
}

static void end_pause(yk_contention *contention)
{
    contention->is_pausing = false;
    if (contention->has_spare_team)
        pthread_join(contention->spare_leader, NULL);
    contention->has_spare_team = false;
}

void yk_contention_free(yk_contention *contention)
{
    if (contention)
        end_pause(contention);
    free(contention);
}

/* libgomp counts one thread for the process, and each team's threads but for its leader. */
static int spare_team_size(const yk_contention *contention)
{
    const int unused_cpus = YK_MAX(omp_get_num_procs() - contention->threads, 0);
    return unused_cpus + 2;
}

/* The team's threads stay counted, and asleep, until their leader exits. */
static void *lead_spare_team(void *argument)
{
    yk_contention *contention = argument;
    const double until = yk_seconds() + contention->pause;
    atomic_int started = 0; /* a compiler drops a region that does nothing */
#pragma omp parallel num_threads(spare_team_size(contention))
    started++;
    while (contention->is_pausing && yk_seconds() < until)
        usleep(NAP_MICROSECONDS);
    contention->is_pausing = false;
    return NULL;
}

/* The spare team blocks every signal, so that the program's own threads get them. */
static void start_pause(yk_contention *contention)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    contention->is_pausing = true;
    contention->has_spare_team =
        pthread_create(&contention->spare_leader, NULL, lead_spare_team, contention) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!contention->has_spare_team)
        contention->is_pausing = false;
}

/* The seconds that the calling thread has spent ready to run but without a core, since its last
 * call. 0 if the kernel does not count them. */
static double take_waiting_time(void)
{
    static _Thread_local double earlier;
    char line[96] = "";
    const int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    const char *second_field = read(file, line, sizeof line - 1) > 0 ? strchr(line, ' ') : NULL;
    close(file);
    if (!second_field)
        return 0;
    const double total = 1e-9 * (double)strtoull(second_field, NULL, 10), added = total - earlier;
    earlier = total;
    return added;
}

static double longest_waiting_time(int threads)
{
    double longest = 0;
#pragma omp parallel num_threads(threads) reduction(max : longest)
    longest = take_waiting_time();
    return longest;
}

double yk_contention_pause(double waiting_share, double last)
{
    if (waiting_share < CONTENDED_SHARE)
        return 0;
    return fmin(fmax(2 * last, SHORTEST_PAUSE), LONGEST_PAUSE);
}

void yk_contention_watch(yk_contention *contention)
{
    if (contention->is_off || contention->is_pausing || omp_in_parallel() ||
        yk_seconds() < contention->read_at + READING_SECONDS)
        return;
    end_pause(contention);
    const double waited = longest_waiting_time(contention->threads);
    const double now = yk_seconds(), since = contention->read_at;
    contention->read_at = now;
    if (since == 0)
        return;
    contention->pause = yk_contention_pause(waited / (now - since), contention->pause);
    if (contention->pause > 0) {
        contention->read_at = 0;
        start_pause(contention);
    }
}
