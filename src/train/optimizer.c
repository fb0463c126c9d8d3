#include "train/optimizer.h"

#include <math.h>

#include "base/log.h"
#include "options/value.h"

/* Adafactor as Trainer sets it up: the given learning rate, and no momentum. */
#define ADAFACTOR_EPS 1e-30f
#define ADAFACTOR_DECAY_RATE (-0.8)

enum { ALIGNED_FLOATS = YK_DEVICE_ALIGNMENT / sizeof(float) };

static bool read_sgd_setting(yk_optimizer *optimizer, const char *key, const char *value)
{
    double *number = !strcmp(key, "momentum")    ? &optimizer->momentum
                     : !strcmp(key, "dampening") ? &optimizer->dampening
                                                 : NULL;
    if (number)
        return yk_parse_number(value, number) && *number >= 0 && *number <= 1;
    return !strcmp(key, "nesterov") && yk_parse_bool(value, &optimizer->nesterov);
}

static int read_sgd_settings(yk_optimizer *optimizer, const char *text)
{
    YK_AUTO_FREE char *copy = yk_format("%s", text ? text : "");
    if (!copy)
        return YOKE_ENOMEM;
    for (char *rest, *key = strtok_r(copy, ",= ", &rest); key; key = strtok_r(NULL, ",= ", &rest)) {
        const char *value = strtok_r(NULL, ",= ", &rest);
        if (!value || !read_sgd_setting(optimizer, key, value))
            return yk_fail(YOKE_EINVALID,
                           "--optim_args cannot be '%s'; sgd takes momentum and dampening from 0 "
                           "to 1, and nesterov, as in momentum=0.9,nesterov=true",
                           text);
    }
    if (optimizer->nesterov && (optimizer->momentum == 0 || optimizer->dampening > 0))
        return yk_fail(YOKE_EINVALID, "--optim_args: nesterov needs momentum, and no dampening");
    if (optimizer->dampening > 0 && optimizer->momentum == 0)
        yk_log_warning("--optim_args: dampening has no effect without momentum");
    optimizer->kind = optimizer->momentum > 0 ? YK_SGD_WITH_MOMENTUM : YK_SGD;
    return YOKE_OK;
}

static void measure_adafactor(yk_optimizer *optimizer, const yk_catalog *catalog)
{
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (tensor->param->frozen)
            continue;
        optimizer->state_size += yk_factored_rows(tensor) + yk_factored_cols(tensor);
        optimizer->scratch_size =
            YK_MAX(optimizer->scratch_size, ALIGNED_FLOATS + yk_factored_rows(tensor));
    }
    optimizer->state_size = yk_round_up(optimizer->state_size, ALIGNED_FLOATS);
}

int yk_optimizer_configure(yk_optimizer *optimizer, const yoke_model *model,
                           const yoke_options *options)
{
    optimizer->kind = YK_CHOSEN(options, optim, "adafactor") ? YK_ADAFACTOR : YK_ADAMW;
    if (YK_CHOSEN(options, optim, "sgd"))
        YK_TRY(read_sgd_settings(optimizer, options->optim_args));
    else if (options->optim_args && *options->optim_args)
        return yk_fail(YOKE_EINVALID, "--optim_args applies only to --optim sgd; remove it");
    for (size_t i = YK_OPTION_adam_beta1; i <= YK_OPTION_adam_epsilon; i++)
        if (optimizer->kind != YK_ADAMW && yk_option_is_changed(options, i))
            yk_log_warning("--%s has no effect with --optim %s", yoke_option_at(NULL, i)->name,
                           options->optim);
    int64_t copies = optimizer->kind == YK_ADAMW ? 2 : optimizer->kind == YK_SGD_WITH_MOMENTUM;
    optimizer->state_size = copies * model->params.trained_size;
    if (optimizer->kind == YK_ADAFACTOR)
        measure_adafactor(optimizer, &model->catalog);
    return YOKE_OK;
}

const char *yk_optimizer_name(const yk_optimizer *optimizer)
{
    static const char *const names[] = {"adamw", "sgd", "sgd with momentum", "adafactor"};
    return names[optimizer->kind];
}

size_t yk_optimizer_size(const yk_optimizer *optimizer, const yoke_model *model)
{
    return (size_t)(model->params.trained_size + optimizer->state_size + optimizer->scratch_size) *
           sizeof(float);
}

int yk_optimizer_allocate(yk_optimizer *optimizer, const yoke_model *model)
{
    optimizer->grads = yk_device_alloc(model->device, yk_optimizer_size(optimizer, model),
                                       "gradients and the optimizer's state");
    if (!optimizer->grads)
        return YOKE_ENOMEM;
    optimizer->state = optimizer->grads + model->params.trained_size;
    optimizer->scratch = optimizer->state + optimizer->state_size;
    return YOKE_OK;
}

void yk_optimizer_free(yk_optimizer *optimizer, const yoke_model *model)
{
    yk_device_release(model->device, optimizer->grads, yk_optimizer_size(optimizer, model));
    optimizer->grads = optimizer->state = optimizer->scratch = NULL;
}

/* One update of some weights that lie side by side. */
typedef struct {
    const yk_optimizer *optimizer;
    const yk_params *params;
    const yoke_options *options;
    double learning_rate, decay;
    float grad_scale;
    int64_t offset, count;
} update;

static double decay_of(const yk_param *param, const yoke_options *options)
{
    return param->kind == YK_BIAS || param->kind == YK_GAIN ? 0 : options->weight_decay;
}

static yk_matrix working_copy(const update *u)
{
    const yk_matrix all = {u->params->working, u->params->dtype, 0};
    return all.dtype == YK_F32 ? (yk_matrix){0} : yk_matrix_from(all, 0, u->offset);
}

static void run_adamw(const update *u)
{
    const yoke_options *options = u->options;
    double updates = (double)u->optimizer->updates;
    const yk_adamw_args args = {
        .weights = u->params->weights + u->offset,
        .grads = u->optimizer->grads + u->offset,
        .means = u->optimizer->state + u->offset,
        .variances = u->optimizer->state + u->params->trained_size + u->offset,
        .working = working_copy(u),
        .count = u->count,
        .grad_scale = u->grad_scale,
        .one_minus_beta1 = (float)(1 - options->adam_beta1),
        .one_minus_beta2 = (float)(1 - options->adam_beta2),
        .decay = (float)(1 - u->learning_rate * u->decay),
        .step_size = (float)(u->learning_rate / (1 - pow(options->adam_beta1, updates))),
        .variance_scale = (float)(1 / sqrt(1 - pow(options->adam_beta2, updates))),
        .eps = (float)options->adam_epsilon,
    };
    u->params->device->backend->adamw(u->params->device, &args);
}

/* As in PyTorch, the first gradient is not dampened. */
static void run_sgd(const update *u)
{
    const yk_optimizer *sgd = u->optimizer;
    bool has_momentum = sgd->kind == YK_SGD_WITH_MOMENTUM;
    const yk_sgd_args args = {
        .weights = u->params->weights + u->offset,
        .grads = sgd->grads + u->offset,
        .velocities = has_momentum ? sgd->state + u->offset : NULL,
        .working = working_copy(u),
        .count = u->count,
        .grad_scale = u->grad_scale,
        .weight_decay = (float)u->decay,
        .momentum = (float)sgd->momentum,
        .uptake = (float)(has_momentum && sgd->updates > 1 ? 1 - sgd->dampening : 1),
        .grad_share = sgd->nesterov,
        .velocity_share = (float)(sgd->nesterov ? sgd->momentum : 1),
        .learning_rate = (float)u->learning_rate,
    };
    u->params->device->backend->sgd(u->params->device, &args);
}

static void update_by_tensor(update u, const yk_catalog *catalog)
{
    float *means = u.optimizer->state;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (tensor->param->frozen)
            continue;
        u.offset = tensor->param->offset + tensor->offset;
        const yk_adafactor_args args = {
            .weights = u.params->weights + u.offset,
            .grads = u.optimizer->grads + u.offset,
            .row_means = means,
            .col_means = means + yk_factored_rows(tensor),
            .working = working_copy(&u),
            .totals = (double *)u.optimizer->scratch,
            .row_sums = u.optimizer->scratch + ALIGNED_FLOATS,
            .rows = yk_factored_rows(tensor),
            .cols = yk_factored_cols(tensor),
            .grad_scale = u.grad_scale,
            .uptake = (float)pow((double)u.optimizer->updates, ADAFACTOR_DECAY_RATE),
            .eps = ADAFACTOR_EPS,
            .decay = (float)(1 - u.learning_rate * decay_of(tensor->param, u.options)),
            .learning_rate = (float)u.learning_rate,
        };
        u.params->device->backend->adafactor(u.params->device, &args);
        means += args.rows + args.cols;
    }
}

/* One call for each run of parameters that decay alike. Padding is zero and stays so. */
static void update_by_run(update u)
{
    yk_param *const *list = u.params->list.items;
    size_t trained = 0;
    while (trained < u.params->list.count && !list[trained]->frozen)
        trained++;
    for (size_t i = 0; i < trained;) {
        u.offset = list[i]->offset;
        u.decay = decay_of(list[i], u.options);
        for (u.count = 0; i < trained && decay_of(list[i], u.options) == u.decay; i++)
            u.count += list[i]->size;
        (u.optimizer->kind == YK_ADAMW ? run_adamw : run_sgd)(&u);
    }
}

void yk_optimizer_update(yk_optimizer *optimizer, yoke_model *model, const yoke_options *options,
                         double learning_rate, double grad_scale)
{
    const update u = {optimizer, &model->params, options, learning_rate,
                      .grad_scale = (float)grad_scale};
    optimizer->updates++;
    if (optimizer->kind == YK_ADAFACTOR)
        update_by_tensor(u, &model->catalog);
    else
        update_by_run(u);
}
