/* Schedule-free AdamW (Defazio et al., 2024), as the package `schedulefree` has it. The weights are
 * its sequence y, and the state holds z - y. The caller works out the warm-up, and gives each step
 * its share of the average. */
#include <math.h>

#include "optim/kind.h"

enum { BETA1, BETA2, EPS, AVERAGING };

static const yk_state_array arrays[] = {{.name = "z_offset"}, {.name = "exp_avg_sq"}};

static double state_bytes(const yoke_options *options)
{
    (void)options;
    const size_t bytes = YK_COUNT(arrays) * sizeof(float);
    return (double)bytes;
}

static int configure(yk_optimizer *optimizer, const yoke_options *options)
{
    optimizer->name = "schedule_free_adamw";
    optimizer->arrays = arrays;
    optimizer->array_count = YK_COUNT(arrays);
    optimizer->hyperparameters[BETA1] = options->adam_beta1;
    optimizer->hyperparameters[BETA2] = options->adam_beta2;
    optimizer->hyperparameters[EPS] = options->adam_epsilon;
    optimizer->hyperparameters[AVERAGING] = 1;
    return YOKE_OK;
}

static void update(const yk_update *u)
{
    const double *hyperparameters = u->optimizer->hyperparameters;
    const double beta2 = hyperparameters[BETA2];
    const yk_schedule_free_args args = {
        .weights = u->weights,
        .grads = u->grads,
        .offsets = u->state[0],
        .variances = u->state[1],
        .working = u->working,
        .count = u->count,
        .grad_scale = u->grad_scale,
        .beta1 = (float)hyperparameters[BETA1],
        .one_minus_beta2 = (float)(1 - beta2),
        .variance_scale = (float)(1 / sqrt(1 - pow(beta2, (double)u->number))),
        .eps = (float)hyperparameters[EPS],
        .weight_decay = (float)u->weight_decay,
        .learning_rate = (float)u->learning_rate,
        .averaging = (float)hyperparameters[AVERAGING],
        .keeps_grads = u->keeps_grads,
    };
    u->device->backend->schedule_free(u->device, &args);
}

/* The runs are whole buckets' shards, which are a multiple of the width. */
static void shift(const yk_update *u, double share)
{
    const yk_backend *backend = u->device->backend;
    const int64_t width = YK_ALIGNED_ELEMENTS, rows = u->count / width;
    const yk_matrix weights = {.data = u->weights, .dtype = YK_F32, .stride = width};
    const yk_matrix offsets = {.data = u->state[0], .dtype = YK_F32, .stride = width};
    backend->dropout_add(u->device, &(yk_dropout_add_args){.out = weights,
                                                           .x = offsets,
                                                           .residual = weights,
                                                           .rows = rows,
                                                           .cols = width,
                                                           .factor = (float)share});
    backend->clamp(u->device, &(yk_clamp_args){.x = u->state[0],
                                               .count = u->count,
                                               .scale = (float)(1 - share),
                                               .limit = INFINITY});
    if (u->working.data)
        backend->copy(u->device, &(yk_copy_args){
                                     .out = u->working, .x = weights, .rows = 1, .cols = u->count});
}

const yk_optimizer_kind yk_schedule_free_adamw = {
    .values = "schedule_free_adamw",
    .takes_adam_options = true,
    .hyperparameters =
        {
            [BETA1] = {.name = "beta1", .most = 0.99999999},
            [BETA2] = {.name = "beta2", .most = 0.99999999},
            [EPS] = {.name = "eps", .least = 1e-30, .most = 1e6},
            [AVERAGING] = {.name = "averaging", .most = 1},
        },
    .state_bytes = state_bytes,
    .configure = configure,
    .update = update,
    .shift = shift,
};
