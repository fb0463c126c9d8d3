/* Threads that must wait for a core get the spare team that stops their spinning. Here two of them
 * share one core, which libgomp does not know. bench/scaling.py measures the effect. */
#include <dirent.h>
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include "backend/cpu/contention.h"
#include "testing.h"

enum { THREADS = 2, MOST_KERNELS = 20000, MOST_NAPS = 6000 };

static int count_threads(void)
{
    DIR *folder = opendir("/proc/self/task");
    assert_non_null(folder);
    int count = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static void run_kernel(void)
{
    int members = 0;
#pragma omp parallel num_threads(THREADS) reduction(+ : members)
    members++;
    assert_int_equal(members, THREADS);
}

static int share_one_core(void **state)
{
    (void)state;
    const int core = sched_getcpu();
    int failures = 0;
#pragma omp parallel num_threads(THREADS) reduction(+ : failures)
    {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        failures += sched_setaffinity(0, sizeof one, &one) != 0;
    }
    return failures;
}

/* Whether a spare team appears within that many kernels. */
static bool pauses(yk_contention *contention, int kernels)
{
    for (int i = 0; i < kernels; i++) {
        const int before = count_threads();
        yk_contention_watch(contention);
        if (count_threads() > before)
            return true;
        run_kernel();
    }
    return false;
}

TEST(a_users_policy_is_left_alone)
{
    const char *const settings[][2] = {{"OMP_WAIT_POLICY", "active"}, {"GOMP_SPINCOUNT", "5000"}};
    for (size_t i = 0; i < 2; i++) {
        setenv(settings[i][0], settings[i][1], 1);
        yk_contention *contention = yk_contention_new(THREADS);
        unsetenv(settings[i][0]);
        assert_false(pauses(contention, 50));
        yk_contention_free(contention);
    }
}

TEST(a_pause_grows_while_the_contention_lasts)
{
    assert_true(yk_contention_pause(0.02, 0) == 0);
    double pause = yk_contention_pause(0.5, 0);
    assert_true(pause > 0 && pause < 1);
    assert_true(yk_contention_pause(0.5, pause) > pause);
    for (int i = 0; i < 100; i++)
        pause = yk_contention_pause(0.5, pause);
    assert_true(pause < 10);
    assert_true(yk_contention_pause(0.02, pause) == 0);
}

TEST(a_spare_team_comes_with_contention_and_leaves_by_itself)
{
    if (access("/proc/thread-self/schedstat", R_OK) != 0)
        skip();
    yk_contention *contention = yk_contention_new(THREADS);
    const int usual = count_threads();
    for (int round = 0; round < 2; round++) {
        assert_true(pauses(contention, MOST_KERNELS));
        for (int naps = 0; count_threads() > usual; naps++) {
            assert_true(naps < MOST_NAPS);
            usleep(10000);
        }
    }
    assert_true(pauses(contention, MOST_KERNELS)); /* the device may close during a pause */
    yk_contention_free(contention);
}

int main(int argc, char **argv)
{
    (void)argc;
    if (getenv("OMP_WAIT_POLICY") || getenv("GOMP_SPINCOUNT")) { /* libgomp has read them already */
        unsetenv("OMP_WAIT_POLICY");
        unsetenv("GOMP_SPINCOUNT");
        return execv("/proc/self/exe", argv);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_users_policy_is_left_alone),
        cmocka_unit_test(a_pause_grows_while_the_contention_lasts),
        cmocka_unit_test(a_spare_team_comes_with_contention_and_leaves_by_itself),
    };
    return cmocka_run_group_tests(tests, share_one_core, NULL);
}
