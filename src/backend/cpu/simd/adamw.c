/* AdamW, with its moments in fp32 or in 8 bits. It is bound by memory, so it passes over the blocks
 * that it would not change, and fetches ahead of the others. */
#include "backend/cpu/simd/denormals.h"
#include "backend/cpu/simd/kernels.h"

enum {
    BLOCK_VECTORS = YK_UPDATE_BLOCK / LANES,
    TASK_WEIGHTS = 128 * YK_UPDATE_BLOCK,
    BLOCKS_AHEAD = 3,
    CACHE_LINE = 64,
};

/* The address may lie past the end of its array, which a prefetch allows and a pointer does not. */
INLINE void fetch_ahead(const void *from, size_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)from + bytes)); /* NOLINT(*-no-int-to-ptr) */
}

INLINE void fetch_floats_ahead(const float *from)
{
    fetch_ahead(from, sizeof *from * BLOCKS_AHEAD * YK_UPDATE_BLOCK);
}

/* By their bits, since an update would turn -0 into 0. Most blocks tell by their first value. */
INLINE bool is_zero_block(const float *values)
{
    if (yk_bits_of_float(values[0]))
        return false;
    uvec bits = {0};
    for (int i = 0; i < YK_UPDATE_BLOCK; i += LANES)
        bits |= (uvec)load_floats(values + i);
    uint32_t any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= bits[lane];
    return !any;
}

/* Does all that there is to do for the block from weight `at` on, if it is idle. `quantized` is its
 * moments, unless those are in fp32. */
INLINE bool pass_over_idle(const yk_adamw_args *args, int64_t at, const yk_moment_block *quantized)
{
    bool *flag = args->idle ? &args->idle[at / YK_UPDATE_BLOCK] : NULL;
    bool is_idle = args->l2 == 0;
    if (is_idle && !(flag && *flag))
        is_idle = quantized
                      ? quantized->root_scale == 0 && is_zero_block(args->grads + at)
                      : is_zero_block(args->variances + at) && is_zero_block(args->grads + at) &&
                            is_zero_block(args->means + at);
    if (flag)
        *flag = is_idle;
    if (!is_idle || args->decay == 1)
        return is_idle;
    for (int64_t i = at; i < at + YK_UPDATE_BLOCK; i += LANES) {
        fetch_floats_ahead(args->weights + i);
        const vec weight = load_floats(args->weights + i) * args->decay;
        store_floats(args->weights + i, weight);
        if (args->working.data)
            store(args->working, i, LANES, weight);
    }
    return true;
}

INLINE void move_moments(const yk_adamw_args *args, int64_t at, int64_t left, vec *mean,
                         vec *variance)
{
    fetch_floats_ahead(args->weights + at);
    fetch_floats_ahead(args->grads + at);
    const vec weight = load(floats(args->weights), at, left);
    const vec grad = load(floats(args->grads), at, left) * args->grad_scale + args->l2 * weight;
    *mean += args->one_minus_beta1 * (grad - *mean);
    *variance += args->one_minus_beta2 * (grad * grad - *variance);
    if (!args->keeps_grads)
        store(floats(args->grads), at, left, splat(0));
}

/* `root` is the square root of the second moment. */
INLINE void move_weights(const yk_adamw_args *args, int64_t at, int64_t left, vec mean, vec root)
{
    const vec direction = mean / (root * args->variance_scale + args->eps);
    vec weight = load(floats(args->weights), at, left);
    weight = weight * args->decay - args->step_size * direction;
    store(floats(args->weights), at, left, weight);
    if (args->working.data)
        store(args->working, at, left, weight);
}

INLINE void update_fp32_block(const yk_adamw_args *args, int64_t first, int64_t count)
{
    const yk_matrix means = floats(args->means), variances = floats(args->variances);
    FOR_VECTORS (offset, left, count) {
        const int64_t at = first + offset;
        fetch_floats_ahead(args->means + at);
        fetch_floats_ahead(args->variances + at);
        vec mean = load(means, at, left), variance = load(variances, at, left);
        move_moments(args, at, left, &mean, &variance);
        move_weights(args, at, left, mean, square_root(variance));
        store(means, at, left, mean);
        store(variances, at, left, variance);
    }
}

/* The arguments are a copy, so that the compiler knows that no store changes them. */
static void update_fp32_task(yk_adamw_args args, int64_t first, int64_t end)
{
    const unsigned usual_mode = flush_denormals();
    for (; first + YK_UPDATE_BLOCK <= end; first += YK_UPDATE_BLOCK)
        if (!pass_over_idle(&args, first, NULL))
            update_fp32_block(&args, first, YK_UPDATE_BLOCK);
    update_fp32_block(&args, first, end - first);
    restore_denormals(usual_mode);
}

/* Idle blocks lie together, so threads take their tasks as they go. */
void SIMD(adamw)(yk_device *device, const yk_adamw_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->count)) schedule(dynamic)
    for (int64_t first = 0; first < args->count; first += TASK_WEIGHTS)
        update_fp32_task(*args, first, YK_MIN(first + TASK_WEIGHTS, args->count));
}

/* 8-bit moments. These are the functions of backend/moment_block.h, for vectors. */

/* A step's dithers, which are the same for all blocks, as each of the two codes adds them. */
typedef struct {
    uvec of_root[BLOCK_VECTORS];
    vec of_ratio[BLOCK_VECTORS];
} block_dithers;

static void make_dithers(block_dithers *dithers, uint32_t phase)
{
    for (int i = 0; i < BLOCK_VECTORS; i++) {
        const uvec dither = YK_DITHER(phase, (uvec)(lane_numbers() + i * LANES));
        const vec share =
            __builtin_convertvector((ivec)dither, vec) * (1.0f / (1 << YK_ROOT_SHIFT));
        dithers->of_root[i] = dither - (YK_ROOT_BIAS << YK_ROOT_SHIFT);
        dithers->of_ratio[i] = share + (float)YK_RATIO_BIAS;
    }
}

INLINE uvec load_codes(const uint16_t *from)
{
    hvec codes;
    memcpy(&codes, from, sizeof codes);
#if defined(HAS_AVX512)
    return (uvec)_mm512_cvtepu16_epi32((__m256i)codes);
#elif defined(HAS_AVX2)
    return (uvec)_mm256_cvtepu16_epi32((__m128i)codes);
#else
    return __builtin_convertvector(codes, uvec);
#endif
}

INLINE void store_codes(uint16_t *to, uvec codes)
{
    const hvec narrow = __builtin_convertvector(codes, hvec);
    memcpy(to, &narrow, sizeof narrow);
}

INLINE vec smaller_of(vec a, vec b)
{
#if defined(HAS_AVX512)
    return _mm512_min_ps(a, b);
#elif defined(HAS_AVX2)
    return _mm256_min_ps(a, b);
#else
    return choose(a < b, a, b);
#endif
}

/* A block's new moments on their way into codes. */
typedef struct {
    vec means[BLOCK_VECTORS], roots[BLOCK_VECTORS];
    float root_scale, ratio_scale;
} new_moments;

INLINE void update_8bit_block(const yk_adamw_args *args, int64_t first,
                              const yk_moment_block *block, new_moments *out)
{
    for (size_t at = 0; at < sizeof *block; at += CACHE_LINE)
        fetch_ahead(block, BLOCKS_AHEAD * sizeof *block + at);
    const float root_scale = block->root_scale, ratio_scale = block->ratio_scale;
    vec largest = splat(0);
    for (int64_t i = 0; i < BLOCK_VECTORS; i++) {
        const uvec codes = load_codes(block->codes + i * LANES);
        const vec root = (vec)(((codes & 0xFF) + YK_ROOT_BIAS) << YK_ROOT_SHIFT) * root_scale;
        const vec ratio = __builtin_convertvector((ivec)(codes >> 8) - YK_RATIO_BIAS, vec);
        vec mean = ratio * ratio_scale * root, variance = root * root;
        move_moments(args, first + i * LANES, LANES, &mean, &variance);
        out->means[i] = mean;
        out->roots[i] = square_root(variance);
        move_weights(args, first + i * LANES, LANES, mean, out->roots[i]);
        largest = larger(largest, out->roots[i]);
    }
    out->root_scale = yk_root_scale_for(largest_lane(largest));
}

/* Takes the roots to the units of their scale, and turns the means into ratios. */
INLINE void take_ratios(new_moments *moments)
{
    const float inverse = yk_inverse_scale(moments->root_scale);
    vec largest = splat(0);
    for (int i = 0; i < BLOCK_VECTORS; i++) {
        moments->roots[i] = larger(moments->roots[i] * inverse, splat(YK_LEAST_ROOT));
        moments->means[i] = moments->means[i] * inverse / moments->roots[i];
        largest = larger(largest, (vec)((uvec)moments->means[i] & 0x7FFFFFFF));
    }
    moments->ratio_scale = yk_ratio_scale_for(largest_lane(largest));
}

INLINE void encode_block(yk_moment_block *block, const new_moments *moments,
                         const block_dithers *dithers)
{
    const float inverse = yk_inverse_scale(moments->ratio_scale);
    const vec most = splat(YK_LARGEST_RATIO_CODE);
    block->root_scale = moments->root_scale;
    block->ratio_scale = moments->ratio_scale;
    for (int64_t i = 0; i < BLOCK_VECTORS; i++) {
        const vec held = larger(smaller_of(moments->means[i] * inverse, most), -most);
        const uvec ratio = (uvec) __builtin_convertvector(held + dithers->of_ratio[i], ivec);
        const uvec root = ((uvec)moments->roots[i] + dithers->of_root[i]) >> YK_ROOT_SHIFT;
        store_codes(block->codes + i * LANES, ratio << 8 | (root & 0xFF));
    }
}

/* Each stage of a block waits for a scale from the one before, so several blocks go through a stage
 * together, which fills that wait. */
static void update_8bit_task(yk_adamw_args args, yk_moment_block *blocks,
                             const block_dithers *dithers, int64_t first, int64_t end)
{
    enum { TOGETHER = 2 };
    const unsigned usual_mode = flush_denormals();
    while (first < end) {
        yk_moment_block *updated[TOGETHER];
        new_moments moments[TOGETHER];
        int count = 0;
        for (; count < TOGETHER && first < end; first += YK_UPDATE_BLOCK) {
            yk_moment_block *block = &blocks[first / YK_UPDATE_BLOCK];
            if (pass_over_idle(&args, first, block))
                continue;
            update_8bit_block(&args, first, block, &moments[count]);
            updated[count++] = block;
        }
        for (int i = 0; i < count; i++)
            take_ratios(&moments[i]);
        for (int i = 0; i < count; i++)
            encode_block(updated[i], &moments[i], dithers);
    }
    restore_denormals(usual_mode);
}

void SIMD(adamw_8bit)(yk_device *device, const yk_adamw_8bit_args *args)
{
    const int64_t count = args->adamw.count;
    block_dithers dithers;
    make_dithers(&dithers, args->phase);
#pragma omp parallel for num_threads(threads_for(device, count)) schedule(dynamic)
    for (int64_t first = 0; first < count; first += TASK_WEIGHTS)
        update_8bit_task(args->adamw, args->blocks, &dithers, first,
                         YK_MIN(first + TASK_WEIGHTS, count));
}
