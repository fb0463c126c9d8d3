/* What AdamW does by blocks: 8-bit moments, and passing over idle weights. */
#include "harness.h"

enum { BLOCK = YK_UPDATE_BLOCK };

typedef struct {
    array *weights, *grads, *working;
    yk_adamw_args args;
} update;

static void refresh_working_copy(const update *u)
{
    if (!u->working)
        return;
    memcpy(u->working->values, u->weights->values, (size_t)u->weights->cols * sizeof(double));
    upload(u->working);
}

/* About a third of the gradient's blocks are zero. */
static update some_update(int64_t count)
{
    update u = {.weights = float_array(1, count, 1), .grads = float_array(1, count, 1)};
    for (int64_t first = 0; first < count; first += BLOCK)
        if (below(3) == 0)
            memset(u.grads->values + first, 0,
                   (size_t)YK_MIN(BLOCK, count - first) * sizeof(double));
    upload(u.grads);
    const yk_dtype dtype = some_dtype();
    if (dtype != YK_F32)
        u.working = make_array(1, count, dtype, 1, ANY_LAYOUT);
    refresh_working_copy(&u);
    u.args = (yk_adamw_args){.weights = u.weights->matrix.data,
                             .grads = u.grads->matrix.data,
                             .working = matrix_of(u.working),
                             .count = count,
                             .grad_scale = 0.7f,
                             .l2 = below(4) ? 0 : 0.2f,
                             .one_minus_beta1 = 0.1f,
                             .one_minus_beta2 = 0.05f,
                             .decay = maybe() ? 0.9f : 1,
                             .step_size = 0.2f,
                             .variance_scale = 1.3f,
                             .eps = 0.01f,
                             .keeps_grads = maybe()};
    return u;
}

static void move_weight(const update *u, int64_t i, double *mean, double *variance)
{
    const yk_adamw_args *args = &u->args;
    double *weight = &u->weights->values[i];
    const double grad = u->grads->values[i] * args->grad_scale + args->l2 * *weight;
    *mean += args->one_minus_beta1 * (grad - *mean);
    *variance += args->one_minus_beta2 * (grad * grad - *variance);
    *weight = *weight * args->decay -
              args->step_size * *mean / (sqrt(*variance) * args->variance_scale + args->eps);
    u->weights->slack[i] = 4 * ROUNDING;
    u->grads->values[i] *= args->keeps_grads;
}

static void expect_moved(const update *u)
{
    expect(u->weights);
    expect(u->grads);
    if (u->working) {
        u->working->values = u->weights->values;
        expect(u->working);
    }
}

static bool is_zero(const array *a, int64_t block)
{
    for (int64_t i = block * BLOCK; i < (block + 1) * BLOCK; i++)
        if (a->values[i] != 0)
            return false;
    return true;
}

/* Each of a block's two moments is zero but for one element at most. */
static array *sparse_moment(int64_t count)
{
    array *moment = float_array(1, count, 1);
    memset(moment->values, 0, (size_t)count * sizeof(double));
    for (int64_t first = 0; first < count; first += BLOCK)
        if (below(3) == 0)
            moment->values[first + below(YK_MIN(BLOCK, count - first))] = 0.03125;
    upload(moment);
    return moment;
}

CHECK(adamw_passes_over_only_what_is_idle, 20)
{
    const int64_t count = some_size(20000, 3000000), blocks = count / BLOCK;
    update u = some_update(count);
    array *means = sparse_moment(count), *variances = sparse_moment(count);
    bool *idle = for_this_case((size_t)blocks + 1, sizeof *idle);
    bool *flags = device->is_host && maybe() ? for_this_case((size_t)blocks + 1, 1) : NULL;
    double squares = 0, found = 0, *total = on_device(&squares, sizeof squares);
    for (int64_t i = 0; flags && i < blocks; i++) {
        idle[i] = is_zero(u.grads, i) && is_zero(means, i) && is_zero(variances, i);
        flags[i] = idle[i] && maybe();
    }
    RUN(sum, total, u.args.grads, count, true, flags);
    device->backend->download(device, &found, total, sizeof found);
    u.args.means = means->matrix.data;
    u.args.variances = variances->matrix.data;
    u.args.idle = flags;
    device->backend->adamw(device, &u.args);

    for (int64_t i = 0; i < count; i++) {
        squares += pow(u.grads->values[i], 2);
        move_weight(&u, i, &means->values[i], &variances->values[i]);
        means->slack[i] = variances->slack[i] = 4 * ROUNDING;
    }
    assert_true(fabs(found - squares) <= 8 * ROUNDING * squares);
    for (int64_t i = 0; flags && i <= blocks; i++)
        assert_true(flags[i] == (idle[i] && u.args.l2 == 0));
    expect(means);
    expect(variances);
    expect_moved(&u);
}

/* `place` is where a value lies among the codes, with its dither. */
static void expect_code(int code, double place)
{
    const double noise = 1e-3;
    assert_true(code >= floor(place - noise) && code <= floor(place + noise));
}

static void expect_block(const yk_moment_block *found, uint32_t phase, const double *means,
                         const double *variances)
{
    double largest_root = 0, largest_ratio = 0, roots[BLOCK];
    for (int i = 0; i < BLOCK; i++)
        largest_root = fmax(largest_root, sqrt(variances[i]));
    assert_true(fabs(found->root_scale - largest_root) <= 8 * ROUNDING * largest_root);
    if (largest_root == 0) {
        assert_true(found->ratio_scale == 0);
        return;
    }
    for (int i = 0; i < BLOCK; i++) {
        roots[i] = fmax(sqrt(variances[i]), YK_LEAST_ROOT * largest_root);
        largest_ratio = fmax(largest_ratio, fabs(means[i]) / roots[i]);
    }
    assert_true(fabs(127.0 * found->ratio_scale / largest_ratio - 1) <= 0x1.1p-15);
    assert_int_equal(yk_bits_of_float(found->ratio_scale) & YK_RATIO_SCALE_SPARE_BITS, 0);
    for (uint32_t i = 0; i < BLOCK; i++) {
        const double dither = YK_DITHER(phase, i) / 0x1p19;
        const double ratio = means[i] / roots[i] / found->ratio_scale;
        int octave;
        const double fraction = frexp(roots[i] / largest_root, &octave);
        expect_code(found->codes[i] & 0xFF, 255 + 16 * (octave - 2 + 2 * fraction) + dither);
        expect_code(found->codes[i] >> 8, 128 + fmin(fmax(ratio, -127), 127) + dither);
    }
}

/* A code is relative to its value, however small. If the L2 term nearly cancelled a gradient, fp32
 * would have too few of the sum's digits to agree with the reference on that code. */
static void give_weights_their_gradients_signs(const update *u)
{
    for (int64_t i = 0; i < u->args.count; i++)
        u->weights->values[i] = copysign(u->weights->values[i], u->grads->values[i]);
    upload(u->weights);
    refresh_working_copy(u);
}

CHECK(adamw_8bit_steps_in_fp32_and_dithers_its_codes, 20)
{
    const int64_t count = some_size(150, 20000) - 1;
    const size_t size = (size_t)count * sizeof(yk_moment_block);
    update u = some_update(count * BLOCK);
    if (u.args.l2 != 0)
        give_weights_their_gradients_signs(&u);
    yk_moment_block *before = for_this_case((size_t)count + 1, sizeof *before);
    yk_moment_block *after = for_this_case((size_t)count + 1, sizeof *after);
    for (yk_moment_block *block = before; block < before + count; block++) {
        if (below(3) == 0)
            continue;
        block->root_scale = (float)(1 + below(20)) / 16;
        block->ratio_scale = (float)(1 + below(4)) / 512;
        for (int i = 0; i < BLOCK; i++)
            block->codes[i] = (uint16_t)below(1 << 16);
    }
    const yk_adamw_8bit_args args = {.adamw = u.args,
                                     .blocks = on_device(before, size + sizeof *before),
                                     .phase = yk_dither_phase(below(1000))};
    device->backend->adamw_8bit(device, &args);
    device->backend->download(device, after, args.blocks, size + sizeof *after);

    for (int64_t block = 0; block < count; block++) {
        double means[BLOCK], variances[BLOCK];
        for (int i = 0; i < BLOCK; i++) {
            const int ratio = (before[block].codes[i] >> 8) - 128;
            const int rank = (before[block].codes[i] & 0xFF) + 1;
            const double root =
                ldexp(1 + rank % 16 / 16.0, rank / 16 - 16) * before[block].root_scale;
            means[i] = ratio * root * before[block].ratio_scale;
            variances[i] = root * root;
            move_weight(&u, block * BLOCK + i, &means[i], &variances[i]);
        }
        expect_block(&after[block], args.phase, means, variances);
    }
    assert_memory_equal(&after[count], &before[count], sizeof *after);
    expect_moved(&u);
}

int check_adamw_blocks(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adamw_passes_over_only_what_is_idle),
        cmocka_unit_test(adamw_8bit_steps_in_fp32_and_dithers_its_codes)};
    return cmocka_run_group_tests_name("AdamW by blocks", tests, NULL, NULL);
}
