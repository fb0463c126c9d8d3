/* How fast this CPU multiplies and adds, when nothing else is asked of it. */
#include <omp.h>

#include "backend/cpu/simd/kernels.h"

/* Enough independent sums to hide the latency, and few enough to stay in registers. */
enum { CHAINS = 12, ROUNDS = 1 << 18, TRIES = 4 };

static void multiply_and_add(void)
{
    static const volatile float unknown = 0.5f;
    vec sums[CHAINS], factor = splat(unknown), total = splat(0);
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = splat((float)i);
    for (int round = 0; round < ROUNDS; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    }
    UNROLL for (int i = 0; i < CHAINS; i++) total += sums[i];
    volatile float kept = sum_of_lanes(total);
    (void)kept;
}

double SIMD(measure_flops)(int threads)
{
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        double started = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        multiply_and_add();
        best = fmin(best, omp_get_wtime() - started);
    }
    return 2.0 * LANES * CHAINS * ROUNDS * threads / best;
}
