/* AdamW: as torch.optim has it, the same with its moments in 8 bits, and as `transformers` 4 had it
 * under the name adamw_hf. */
#include <math.h>

#include "optim/kind.h"

/* The last is 0 or 1, and each kind has its own meaning for it. */
enum { BETA1, BETA2, EPS, DECOUPLES_DECAY, CORRECTS_BIAS = DECOUPLES_DECAY };

static const yk_state_array moments[] = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}};

static double state_bytes(const yoke_options *options)
{
    (void)options;
    const size_t bytes = YK_COUNT(moments) * sizeof(float);
    return (double)bytes;
}

static double quantized_state_bytes(const yoke_options *options)
{
    (void)options;
    return (double)sizeof(yk_moment_block) / YK_UPDATE_BLOCK;
}

static int configure(yk_optimizer *optimizer, const yoke_options *options)
{
    optimizer->name = YK_CHOSEN(options, optim, "adamw_hf") ? "adamw_hf" : "adamw";
    if (optimizer->kind->quantizes)
        optimizer->name = "adamw_8bit";
    optimizer->arrays = moments;
    optimizer->array_count = YK_COUNT(moments);
    optimizer->hyperparameters[BETA1] = options->adam_beta1;
    optimizer->hyperparameters[BETA2] = options->adam_beta2;
    optimizer->hyperparameters[EPS] = options->adam_epsilon;
    optimizer->hyperparameters[DECOUPLES_DECAY] = 1;
    return YOKE_OK;
}

/* All but the decay and the bias corrections. */
static yk_adamw_args args_of(const yk_update *u)
{
    const double *hyperparameters = u->optimizer->hyperparameters;
    return (yk_adamw_args){
        .weights = u->weights,
        .grads = u->grads,
        .means = u->state[0],
        .variances = u->state[1],
        .working = u->working,
        .count = u->count,
        .grad_scale = u->grad_scale,
        .one_minus_beta1 = (float)(1 - hyperparameters[BETA1]),
        .one_minus_beta2 = (float)(1 - hyperparameters[BETA2]),
        .eps = (float)hyperparameters[EPS],
        .keeps_grads = u->keeps_grads,
        .idle = u->idle,
    };
}

static void run(const yk_update *u, const yk_adamw_args *args)
{
    const yk_adamw_8bit_args quantized = {
        .adamw = *args, .blocks = u->blocks, .phase = yk_dither_phase(u->number)};
    if (u->blocks)
        u->device->backend->adamw_8bit(u->device, &quantized);
    else
        u->device->backend->adamw(u->device, args);
}

/* It takes this step's beta, even if earlier steps had another. */
static double bias_correction(const yk_update *u, int beta)
{
    return 1 - pow(u->optimizer->hyperparameters[beta], (double)u->number);
}

/* Decay that is not decoupled joins the gradient, as in torch.optim.Adam. */
static void update(const yk_update *u)
{
    const bool decouples = u->optimizer->hyperparameters[DECOUPLES_DECAY] > 0;
    yk_adamw_args args = args_of(u);
    args.l2 = decouples ? 0 : (float)u->weight_decay;
    args.decay = decouples ? (float)(1 - u->learning_rate * u->weight_decay) : 1;
    args.step_size = (float)(u->learning_rate / bias_correction(u, BETA1));
    args.variance_scale = (float)(1 / sqrt(bias_correction(u, BETA2)));
    run(u, &args);
}

/* Here eps is added before the variance's bias is corrected, and the decay follows the step. */
static void update_as_hf(const yk_update *u)
{
    const double decay = 1 - u->learning_rate * u->weight_decay;
    double step_size = u->learning_rate * decay;
    if (u->optimizer->hyperparameters[CORRECTS_BIAS] > 0)
        step_size *= sqrt(bias_correction(u, BETA2)) / bias_correction(u, BETA1);
    yk_adamw_args args = args_of(u);
    args.decay = (float)decay;
    args.step_size = (float)step_size;
    args.variance_scale = 1;
    run(u, &args);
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
            [DECOUPLES_DECAY] = {.name = "decoupled_weight_decay", .most = 1},
        },
    .state_bytes = state_bytes,
    .configure = configure,
    .update = update,
};

const yk_optimizer_kind yk_adamw_8bit = {
    .values = "adamw_8bit|adamw_bnb_8bit|paged_adamw_8bit|adamw_torch_8bit",
    .quantizes = true,
    .takes_adam_options = true,
    .hyperparameters =
        {
            [BETA1] = {.name = "beta1", .most = 0.99999999},
            [BETA2] = {.name = "beta2", .most = 0.99999999},
            [EPS] = {.name = "eps", .least = 1e-30, .most = 1e6},
            [DECOUPLES_DECAY] = {.name = "decoupled_weight_decay", .most = 1},
        },
    .state_bytes = quantized_state_bytes,
    .configure = configure,
    .update = update,
};

const yk_optimizer_kind yk_adamw_hf = {
    .values = "adamw_hf",
    .takes_adam_options = true,
    .hyperparameters =
        {
            [BETA1] = {.name = "beta1", .most = 0.99999999},
            [BETA2] = {.name = "beta2", .most = 0.99999999},
            [EPS] = {.name = "eps", .least = 1e-30, .most = 1e6},
            [CORRECTS_BIAS] = {.name = "correct_bias", .most = 1},
        },
    .state_bytes = state_bytes,
    .configure = configure,
    .update = update_as_hf,
};
