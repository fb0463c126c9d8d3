/* AdamW, as torch.optim has it. */
#include <math.h>

#include "optim/kind.h"

enum { BETA1, BETA2, EPS };

static const yk_state_array moments[] = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}};

static int state_bytes(const yoke_options *options)
{
    (void)options;
    return YK_COUNT(moments) * sizeof(float);
}

static int configure(yk_optimizer *optimizer, const yoke_options *options)
{
    optimizer->name = "adamw";
    optimizer->arrays = moments;
    optimizer->array_count = YK_COUNT(moments);
    optimizer->hyperparameters[BETA1] = options->adam_beta1;
    optimizer->hyperparameters[BETA2] = options->adam_beta2;
    optimizer->hyperparameters[EPS] = options->adam_epsilon;
    return YOKE_OK;
}

/* The bias correction takes this step's betas, even if earlier steps had others. */
static void update(const yk_update *u)
{
    const double *hyperparameters = u->optimizer->hyperparameters;
    const double beta1 = hyperparameters[BETA1], beta2 = hyperparameters[BETA2];
    const double updates = (double)u->number;
    const yk_adamw_args args = {
        .weights = u->weights,
        .grads = u->grads,
        .means = u->state[0],
        .variances = u->state[1],
        .working = u->working,
        .count = u->count,
        .grad_scale = u->grad_scale,
        .one_minus_beta1 = (float)(1 - beta1),
        .one_minus_beta2 = (float)(1 - beta2),
        .decay = (float)(1 - u->learning_rate * u->weight_decay),
        .step_size = (float)(u->learning_rate / (1 - pow(beta1, updates))),
        .variance_scale = (float)(1 / sqrt(1 - pow(beta2, updates))),
        .eps = (float)hyperparameters[EPS],
        .keeps_grads = u->keeps_grads,
    };
    u->device->backend->adamw(u->device, &args);
}

const yk_optimizer_kind yk_adamw = {
    .values = "adamw_torch_fused|adamw_torch|adamw_apex_fused|adamw_torch_xla|"
              "adamw_torch_npu_fused|paged_adamw_32bit",
    .takes_adam_options = true,
    .hyperparameters =
        {
            [BETA1] = {.name = "beta1", .most = 0.99999999},
            [BETA2] = {.name = "beta2", .most = 0.99999999},
            [EPS] = {.name = "eps", .least = 1e-30, .most = 1e6},
        },
    .state_bytes = state_bytes,
    .configure = configure,
    .update = update,
};
