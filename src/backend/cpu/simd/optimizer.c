#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "backend/cpu/simd/kernels.h"

static double sum_part(const float *x, int64_t count, bool squares)
{
    const int64_t piece = 256; /* short enough to sum in fp32 */
    double total = 0;
    for (int64_t first = 0; first < count; first += piece) {
        vec sums = splat(0);
        FOR_VECTORS (col, left, YK_MIN(piece, count - first)) {
            vec value = load(floats(x + first), col, left);
            sums += squares ? value * value : value;
        }
        total += sum_of_lanes(sums);
    }
    return total;
}

void SIMD(sum)(yk_device *device, const yk_sum_args *args)
{
    /* The parts do not depend on the thread count, so neither does the rounding. */
    enum { PARTS = 256 };
    double totals[PARTS] = {0};
    int64_t length = yk_round_up(yk_ceil_div(args->count, PARTS), 64);
#pragma omp parallel for num_threads(threads_for(device, args->count))
    for (int64_t part = 0; part < PARTS; part++)
        if (part * length < args->count)
            totals[part] = sum_part(args->x + part * length,
                                    YK_MIN(length, args->count - part * length), args->squares);
    for (int part = 0; part < PARTS; part++)
        *args->total += totals[part];
}

static void update_part(yk_adamw_args args, int64_t first, int64_t count)
{
    yk_matrix weights = floats(args.weights), grads = floats(args.grads);
    yk_matrix means = floats(args.means), variances = floats(args.variances);
#ifdef __x86_64__
    /* The state of a weight that gets no gradient decays into denormal numbers, which are slow. */
    unsigned usual_mode = _mm_getcsr();
    _mm_setcsr(usual_mode | _MM_FLUSH_ZERO_ON);
#endif
    FOR_VECTORS (offset, left, count) {
        int64_t at = first + offset;
        vec grad = load(grads, at, left) * args.grad_scale;
        vec mean = load(means, at, left), variance = load(variances, at, left);
        mean += args.one_minus_beta1 * (grad - mean);
        variance += args.one_minus_beta2 * (grad * grad - variance);
        vec direction = mean / (square_root(variance) * args.variance_scale + args.eps);
        vec weight = load(weights, at, left) * args.decay - args.step_size * direction;
        store(weights, at, left, weight);
        if (!args.keeps_grads)
            store(grads, at, left, splat(0));
        store(means, at, left, mean);
        store(variances, at, left, variance);
        if (args.working.data)
            store(args.working, at, left, weight);
    }
#ifdef __x86_64__
    _mm_setcsr(usual_mode);
#endif
}

void SIMD(adamw)(yk_device *device, const yk_adamw_args *args)
{
    const int64_t piece = 8192;
#pragma omp parallel for num_threads(threads_for(device, args->count))
    for (int64_t first = 0; first < args->count; first += piece)
        update_part(*args, first, YK_MIN(piece, args->count - first));
}

static void descend_part(yk_sgd_args args, int64_t first, int64_t count)
{
    yk_matrix weights = floats(args.weights), grads = floats(args.grads);
    FOR_VECTORS (offset, left, count) {
        int64_t at = first + offset;
        vec weight = load(weights, at, left);
        vec grad = load(grads, at, left) * args.grad_scale + args.weight_decay * weight;
        vec velocity = args.one_minus_beta * grad;
        if (args.velocities) {
            velocity += args.momentum * load(floats(args.velocities), at, left);
            store(floats(args.velocities), at, left, velocity);
        }
        weight -= args.learning_rate * (args.grad_share * grad + args.velocity_share * velocity);
        store(weights, at, left, weight);
        if (!args.keeps_grads)
            store(grads, at, left, splat(0));
        if (args.working.data)
            store(args.working, at, left, weight);
    }
}

void SIMD(sgd)(yk_device *device, const yk_sgd_args *args)
{
    const int64_t piece = 8192;
#pragma omp parallel for num_threads(threads_for(device, args->count))
    for (int64_t first = 0; first < args->count; first += piece)
        descend_part(*args, first, YK_MIN(piece, args->count - first));
}
