/* How fast this CPU multiplies and adds, when nothing else is asked of it. */
#include <omp.h>

#include "backend/cpu/simd/kernels.h"

/* Enough independent sums to hide the latency, and few enough to stay in registers. */
enum { CHAINS = 12 };

/* A try takes about a millisecond, or has fewer rounds if it would take much longer. */
enum { MOST_ROUNDS = 1 << 18, TRIAL_ROUNDS = 1 << 10, TRIES = 4 };
#define LONGEST_TRY 2e-3

static void multiply_and_add(int rounds)
{
    static const volatile float unknown = 0.5f;
    vec sums[CHAINS], factor = splat(unknown), total = splat(0);
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = splat((float)i);
    for (int round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    }
    UNROLL for (int i = 0; i < CHAINS; i++) total += sums[i];
    volatile float kept = sum_of_lanes(total);
    (void)kept;
}

static double best_seconds(int threads, int rounds)
{
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        double started = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        multiply_and_add(rounds);
        best = fmin(best, omp_get_wtime() - started);
    }
    return best;
}

double SIMD(measure_flops)(int threads)
{
    const double affordable = TRIAL_ROUNDS * LONGEST_TRY / best_seconds(1, TRIAL_ROUNDS);
    const int rounds = (int)fmin(ceil(affordable), MOST_ROUNDS);
    return 2.0 * LANES * CHAINS * rounds * threads / best_seconds(threads, rounds);
}
