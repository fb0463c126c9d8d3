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

void SIMD(clamp)(yk_device *device, const yk_clamp_args *args)
{
    const int64_t piece = 8192;
    const vec limit = splat(args->limit);
#pragma omp parallel for num_threads(threads_for(device, args->count))
    for (int64_t first = 0; first < args->count; first += piece) {
        const yk_matrix x = floats(args->x + first);
        FOR_VECTORS (col, left, YK_MIN(piece, args->count - first)) {
            const vec value = load(x, col, left) * args->scale;
            store(x, col, left, choose(value > limit, limit, larger(-limit, value)));
        }
    }
}

/* The state of a weight that gets no gradient decays into denormal numbers, which are slow. This
 * turns them into zeros, and returns the thread's mode for restore_denormals(). */
static unsigned flush_denormals(void)
{
#ifdef __x86_64__
    const unsigned usual_mode = _mm_getcsr();
    _mm_setcsr(usual_mode | _MM_FLUSH_ZERO_ON);
    return usual_mode;
#else
    return 0;
#endif
}

static void restore_denormals(unsigned usual_mode)
{
#ifdef __x86_64__
    _mm_setcsr(usual_mode);
#else
    (void)usual_mode;
#endif
}

static void update_part(yk_adamw_args args, int64_t first, int64_t count)
{
    yk_matrix weights = floats(args.weights), grads = floats(args.grads);
    yk_matrix means = floats(args.means), variances = floats(args.variances);
    const unsigned usual_mode = flush_denormals();
    FOR_VECTORS (offset, left, count) {
        int64_t at = first + offset;
        vec weight = load(weights, at, left);
        vec grad = load(grads, at, left) * args.grad_scale + args.l2 * weight;
        vec mean = load(means, at, left), variance = load(variances, at, left);
        mean += args.one_minus_beta1 * (grad - mean);
        variance += args.one_minus_beta2 * (grad * grad - variance);
        vec direction = mean / (square_root(variance) * args.variance_scale + args.eps);
        weight = weight * args.decay - args.step_size * direction;
        store(weights, at, left, weight);
        if (!args.keeps_grads)
            store(grads, at, left, splat(0));
        store(means, at, left, mean);
        store(variances, at, left, variance);
        if (args.working.data)
            store(args.working, at, left, weight);
    }
    restore_denormals(usual_mode);
}

void SIMD(adamw)(yk_device *device, const yk_adamw_args *args)
{
    const int64_t piece = 8192;
#pragma omp parallel for num_threads(threads_for(device, args->count))
    for (int64_t first = 0; first < args->count; first += piece)
        update_part(*args, first, YK_MIN(piece, args->count - first));
}

static void update_and_average_part(yk_schedule_free_args args, int64_t first, int64_t count)
{
    yk_matrix weights = floats(args.weights), grads = floats(args.grads);
    yk_matrix offsets = floats(args.offsets), variances = floats(args.variances);
    const unsigned usual_mode = flush_denormals();
    FOR_VECTORS (col, left, count) {
        int64_t at = first + col;
        vec weight = load(weights, at, left), variance = load(variances, at, left);
        vec grad = load(grads, at, left) * args.grad_scale;
        variance += args.one_minus_beta2 * (grad * grad - variance);
        vec direction = grad / (square_root(variance) * args.variance_scale + args.eps);
        vec step = args.learning_rate * (direction + args.weight_decay * weight);
        vec offset = load(offsets, at, left) - args.beta1 * step;
        weight += args.averaging * offset - (1 - args.beta1) * step;
        store(weights, at, left, weight);
        if (!args.keeps_grads)
            store(grads, at, left, splat(0));
        store(offsets, at, left, (1 - args.averaging) * offset);
        store(variances, at, left, variance);
        if (args.working.data)
            store(args.working, at, left, weight);
    }
    restore_denormals(usual_mode);
}

void SIMD(schedule_free)(yk_device *device, const yk_schedule_free_args *args)
{
    const int64_t piece = 8192;
#pragma omp parallel for num_threads(threads_for(device, args->count))
    for (int64_t first = 0; first < args->count; first += piece)
        update_and_average_part(*args, first, YK_MIN(piece, args->count - first));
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
