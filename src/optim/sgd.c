/* SGD, as torch.optim has it. */
#include "base/log.h"
#include "base/number.h"
#include "optim/kind.h"
#include "options/value.h"

enum { MOMENTUM, DAMPENING, NESTEROV };

static const yk_state_array momentum_buffer = {.name = "momentum_buffer"};

static bool read_setting(double *settings, const char *key, const char *value)
{
    if (!strcmp(key, "nesterov")) {
        bool is_on = false;
        const bool is_valid = yk_parse_bool(value, &is_on);
        settings[NESTEROV] = is_on;
        return is_valid;
    }
    double *number = !strcmp(key, "momentum")    ? &settings[MOMENTUM]
                     : !strcmp(key, "dampening") ? &settings[DAMPENING]
                                                 : NULL;
    return number && yk_parse_number(value, number) && *number >= 0 && *number <= 1;
}

static int read_optim_args(double *settings, const char *text)
{
    YK_AUTO_FREE char *copy = yk_format("%s", text ? text : "");
    if (!copy)
        return YOKE_ENOMEM;
    for (char *rest, *key = strtok_r(copy, ",= ", &rest); key; key = strtok_r(NULL, ",= ", &rest)) {
        const char *value = strtok_r(NULL, ",= ", &rest);
        if (!value || !read_setting(settings, key, value))
            return yk_fail(strcmp(key, "weight_decay") ? YOKE_EINVALID : YOKE_EUNSUPPORTED,
                           "--optim_args cannot be '%s'; sgd takes momentum and dampening from 0 "
                           "to 1, and nesterov, as in momentum=0.9,nesterov=true",
                           text);
    }
    return YOKE_OK;
}

static double state_bytes(const yoke_options *options)
{
    return options->optim_args && strstr(options->optim_args, "momentum") ? sizeof(float) : 0;
}

static int configure(yk_optimizer *optimizer, const yoke_options *options)
{
    double *settings = optimizer->hyperparameters;
    YK_TRY(read_optim_args(settings, options->optim_args));
    const bool has_momentum = settings[MOMENTUM] > 0;
    if (settings[NESTEROV] > 0 && (!has_momentum || settings[DAMPENING] > 0))
        return yk_fail(YOKE_EINVALID, "--optim_args: nesterov needs momentum, and no dampening");
    if (settings[DAMPENING] > 0 && !has_momentum)
        yk_log_warning("--optim_args: dampening has no effect without momentum");
    optimizer->name = has_momentum ? "sgd with momentum" : "sgd";
    optimizer->arrays = &momentum_buffer;
    optimizer->array_count = has_momentum ? 1 : 0;
    return YOKE_OK;
}

static int check(const yk_optimizer *optimizer)
{
    if (optimizer->hyperparameters[MOMENTUM] > 0 && !optimizer->array_count)
        return yk_fail(YOKE_EINVALID, "SGD that began without momentum has no memory for it; give "
                                      "it a momentum above 0 from the start");
    return YOKE_OK;
}

/* The first gradient is not dampened, and a step with no momentum leaves the buffer alone. */
static void update(const yk_update *u)
{
    const double *settings = u->optimizer->hyperparameters;
    const bool has_momentum = settings[MOMENTUM] > 0;
    const bool nesterov = has_momentum && settings[NESTEROV] > 0;
    const bool dampens = has_momentum && u->number > 1;
    const yk_sgd_args args = {
        .weights = u->weights,
        .grads = u->grads,
        .velocities = has_momentum ? u->state[0] : NULL,
        .working = u->working,
        .count = u->count,
        .grad_scale = u->grad_scale,
        .weight_decay = (float)u->weight_decay,
        .momentum = (float)settings[MOMENTUM],
        .one_minus_beta = (float)(dampens ? 1 - settings[DAMPENING] : 1),
        .grad_share = nesterov,
        .velocity_share = (float)(nesterov ? settings[MOMENTUM] : 1),
        .learning_rate = (float)u->learning_rate,
        .keeps_grads = u->keeps_grads,
    };
    u->device->backend->sgd(u->device, &args);
}

const yk_optimizer_kind yk_sgd = {
    .values = "sgd",
    .takes_optim_args = true,
    .hyperparameters =
        {
            [MOMENTUM] = {.name = "momentum", .most = 1},
            [DAMPENING] = {.name = "dampening", .most = 1},
        },
    .state_bytes = state_bytes,
    .configure = configure,
    .check = check,
    .update = update,
};
