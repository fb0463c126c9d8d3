#include "backend/cpu/simd/denormals.h"
#include "backend/cpu/simd/kernels.h"

/* A sum's parts do not depend on the thread count, so neither does its rounding. Their pieces are
 * short enough to sum in fp32. One core reads several parts at once faster than it reads one. */
enum { SUM_PARTS = 256, SUM_PIECE = 256, SUM_STREAMS = 4 };

static bool is_idle_piece(const yk_sum_args *args, int64_t first, int64_t count)
{
    for (int64_t block = first / YK_UPDATE_BLOCK; block * YK_UPDATE_BLOCK < first + count; block++)
        if (!args->idle || !args->idle[block])
            return false;
    return true;
}

static float sum_piece(const yk_sum_args *args, int64_t first, int64_t count)
{
    if (count <= 0 || is_idle_piece(args, first, count))
        return 0;
    vec sums = splat(0);
    FOR_VECTORS (col, left, count) {
        vec value = load(floats(args->x + first), col, left);
        sums += args->squares ? value * value : value;
    }
    return sum_of_lanes(sums);
}

static void sum_parts(const yk_sum_args *args, int64_t first, int64_t length, double *totals)
{
    double sums[SUM_STREAMS] = {0};
    for (int64_t done = 0; done < length; done += SUM_PIECE) {
        const int64_t piece = YK_MIN(SUM_PIECE, length - done);
        for (int part = 0; part < SUM_STREAMS; part++) {
            const int64_t at = first + part * length + done;
            sums[part] += sum_piece(args, at, YK_MIN(piece, args->count - at));
        }
    }
    memcpy(totals, sums, sizeof sums);
}

void SIMD(sum)(yk_device *device, const yk_sum_args *args)
{
    double totals[SUM_PARTS] = {0};
    const int64_t length = yk_round_up(yk_ceil_div(args->count, SUM_PARTS), 64);
#pragma omp parallel for num_threads(threads_for(device, args->count)) schedule(dynamic)
    for (int64_t part = 0; part < SUM_PARTS; part += SUM_STREAMS)
        if (part * length < args->count)
            sum_parts(args, part * length, length, totals + part);
    for (int part = 0; part < SUM_PARTS; part++)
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
