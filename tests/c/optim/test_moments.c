/* 8-bit moments beside fp32 ones, over thousands of steps of made-up gradients. */
#include <math.h>

#include "backend/device.h"
#include "optim/moments.h"
#include "testing.h"

enum { BLOCKS = 4, COUNT = BLOCKS * YK_UPDATE_BLOCK };

typedef struct {
    float weights[COUNT], means[COUNT], variances[COUNT];
} optimized;

typedef struct {
    optimized exact, rounded; /* the weights hold just the last step */
    yk_moment_block blocks[BLOCKS];
    float longest_exact, longest_rounded; /* of all steps */
} race;

static float noise(int step, int i)
{
    return yk_random_signed(yk_random_bits(yk_random_line(7, step, 0, 0), (uint32_t)i));
}

static void run(race *r, int steps, float (*gradient)(int step, int i))
{
    yk_device *device;
    assert_int_equal(yk_device_open(&device, YK_THE_CPU), YOKE_OK);
    for (int step = 1; step <= steps; step++) {
        float grads[COUNT];
        for (int i = 0; i < COUNT; i++) {
            grads[i] = gradient(step, i);
            r->exact.weights[i] = r->rounded.weights[i] = 0;
        }
        yk_adamw_8bit_args args = {
            .adamw = {.weights = r->rounded.weights,
                      .grads = grads,
                      .count = COUNT,
                      .grad_scale = 1,
                      .one_minus_beta1 = 0.1f,
                      .one_minus_beta2 = 0.001f,
                      .decay = 1,
                      .step_size = (float)(1 / (1 - pow(0.9, step))),
                      .variance_scale = (float)(1 / sqrt(1 - pow(0.999, step))),
                      .eps = 1e-12f,
                      .keeps_grads = true},
            .blocks = r->blocks,
            .phase = yk_dither_phase(step)};
        device->backend->adamw_8bit(device, &args);
        args.adamw.weights = r->exact.weights;
        args.adamw.means = r->exact.means;
        args.adamw.variances = r->exact.variances;
        device->backend->adamw(device, &args.adamw);
        for (int i = 0; i < COUNT; i++) {
            r->longest_exact = fmaxf(r->longest_exact, fabsf(r->exact.weights[i]));
            r->longest_rounded = fmaxf(r->longest_rounded, fabsf(r->rounded.weights[i]));
        }
    }
    yk_decode_moments(r->blocks, COUNT, r->rounded.means, r->rounded.variances);
    yk_device_close(device);
}

/* Each block's first weight holds its scale still. Then the others rise, fall, or stop. */
static float changing(int step, int i)
{
    static const float later[] = {1, 4, 0.25f, 0};
    if (i % YK_UPDATE_BLOCK == 0)
        return 5;
    return noise(step, i) * exp2f((float)-(i % 11)) * (step > 500 ? later[i % 4] : 1);
}

TEST(second_moments_follow_slow_changes)
{
    race r = {0};
    run(&r, 3000, changing);
    double squares = 0;
    for (int i = 0; i < COUNT; i++) {
        const double error = log((double)r.rounded.variances[i] / r.exact.variances[i]) / 2;
        squares += error * error / COUNT;
    }
    /* The roots' relative error. A random dither in place of the even one gives 0.18. */
    assert_true(sqrt(squares) < 0.1);
}

TEST(a_weight_without_gradients_comes_to_rest)
{
    race r = {0};
    run(&r, 900, changing);
    for (int i = 3; i < COUNT; i += 4)
        assert_true(r.rounded.weights[i] == 0);
}

/* As for a table's rare tokens beside its common ones: seldom, and far smaller. */
static float far_apart(int step, int i)
{
    const bool is_due = i % 2 || fabsf(noise(step + 100000, i)) < 0.02f;
    return is_due ? noise(step, i) * powf(10, (float)-(i % 9)) : 0;
}

TEST(small_moments_beside_large_ones_make_no_long_steps)
{
    race r = {0};
    run(&r, 1000, far_apart);
    assert_true(r.longest_exact > 1 && r.longest_rounded < 1.1f * r.longest_exact);
}

TEST(decoded_moments_get_the_same_codes_again)
{
    for (int steps = 1; steps < 60; steps++) {
        race r = {0};
        yk_moment_block again[BLOCKS];
        run(&r, steps, steps % 2 ? far_apart : changing);
        yk_encode_moments(again, COUNT, r.rounded.means, r.rounded.variances);
        assert_memory_equal(again, r.blocks, sizeof again);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(second_moments_follow_slow_changes),
        cmocka_unit_test(a_weight_without_gradients_comes_to_rest),
        cmocka_unit_test(small_moments_beside_large_ones_make_no_long_steps),
        cmocka_unit_test(decoded_moments_get_the_same_codes_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
