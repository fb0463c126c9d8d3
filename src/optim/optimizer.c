#include "optim/optimizer.h"

#include <math.h>

#include "autograd/gradients.h"
#include "base/log.h"
#include "options/value.h"
#include "parallel/sync.h"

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

static int measure_adafactor(yk_optimizer *optimizer, const yoke_model *model)
{
    const yk_catalog *catalog = &model->catalog;
    const yk_parallelism *parallelism = &model->params.parallelism;
    if (parallelism->replicas > 1 && parallelism->zero && !parallelism->keeps_buckets_whole)
        return yk_fail(YOKE_EINVALID, "Adafactor cannot update part of a tensor; load the model "
                                      "with the same optim option as its trainer");
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (!yk_is_updated_here(&model->params, tensor))
            continue;
        optimizer->state_size += yk_factored_rows(tensor) + yk_factored_cols(tensor);
        optimizer->scratch_size =
            YK_MAX(optimizer->scratch_size, ALIGNED_FLOATS + yk_factored_rows(tensor));
    }
    optimizer->state_size = yk_round_up(optimizer->state_size, ALIGNED_FLOATS);
    return YOKE_OK;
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
    optimizer->state_size = copies * model->params.own_size;
    return optimizer->kind == YK_ADAFACTOR ? measure_adafactor(optimizer, model) : YOKE_OK;
}

const char *yk_optimizer_name(const yk_optimizer *optimizer)
{
    static const char *const names[] = {"adamw", "sgd", "sgd with momentum", "adafactor"};
    return names[optimizer->kind];
}

size_t yk_optimizer_size(const yk_optimizer *optimizer, const yoke_model *model)
{
    return (size_t)(model->params.grad_size + optimizer->state_size + optimizer->scratch_size) *
           sizeof(float);
}

int yk_optimizer_allocate(yk_optimizer *optimizer, const yoke_model *model)
{
    free(optimizer->stale_grads);
    if (!(optimizer->stale_grads = yk_alloc(model->params.list.count, sizeof(bool))))
        return YOKE_ENOMEM;
    optimizer->grads = yk_device_alloc(model->device, yk_optimizer_size(optimizer, model),
                                       "gradients and the optimizer's state");
    if (!optimizer->grads)
        return YOKE_ENOMEM;
    optimizer->state = optimizer->grads + model->params.grad_size;
    optimizer->scratch = optimizer->state + optimizer->state_size;
    return YOKE_OK;
}

void yk_optimizer_free(yk_optimizer *optimizer, const yoke_model *model)
{
    if (optimizer->grads)
        yk_sync_settle(model);
    yk_device_release(model->device, optimizer->grads, yk_optimizer_size(optimizer, model));
    optimizer->grads = optimizer->state = optimizer->scratch = NULL;
    free(optimizer->stale_grads);
    optimizer->stale_grads = NULL;
}

/* One update of some weights that lie side by side. */
typedef struct {
    const yk_optimizer *optimizer;
    const yk_params *params;
    const yoke_options *options;
    double learning_rate, decay;
    float grad_scale;
    int64_t count;
    float *weights, *grads, *state;
    yk_matrix working;
    bool keeps_grads;
} update;

/* Points it at this rank's part of a bucket, from `skipped` elements in. */
static void aim(update *u, const yk_bucket *bucket, int64_t skipped)
{
    const yk_params *params = u->params;
    const yk_matrix working = {params->memory + bucket->working_at, params->dtype, 0};
    int64_t first = bucket->own.first + skipped;
    u->decay = bucket->is_vectors ? 0 : u->options->weight_decay;
    u->count = bucket->own.count - skipped;
    u->weights = (float *)yk_kept_weights(params, bucket).data + (first - bucket->kept.first);
    u->grads = u->optimizer->grads + bucket->sum_at + skipped;
    u->keeps_grads = yk_may_go_stale(bucket);
    u->working = bucket->has_copy && bucket->zero_stage < 3 ? yk_matrix_from(working, 0, first)
                                                            : (yk_matrix){0};
}

static void take_rate(update *u, size_t tensor)
{
    if (!u->optimizer->rates)
        return;
    u->learning_rate *= u->optimizer->rates[tensor].learning_rate_factor;
    u->decay = u->optimizer->rates[tensor].weight_decay;
}

static void run_adamw(const update *u)
{
    const yoke_options *options = u->options;
    double updates = (double)u->optimizer->updates;
    const yk_adamw_args args = {
        .weights = u->weights,
        .grads = u->grads,
        .means = u->state,
        .variances = u->state + u->params->own_size,
        .working = u->working,
        .count = u->count,
        .grad_scale = u->grad_scale,
        .one_minus_beta1 = (float)(1 - options->adam_beta1),
        .one_minus_beta2 = (float)(1 - options->adam_beta2),
        .decay = (float)(1 - u->learning_rate * u->decay),
        .step_size = (float)(u->learning_rate / (1 - pow(options->adam_beta1, updates))),
        .variance_scale = (float)(1 / sqrt(1 - pow(options->adam_beta2, updates))),
        .eps = (float)options->adam_epsilon,
        .keeps_grads = u->keeps_grads,
    };
    u->params->device->backend->adamw(u->params->device, &args);
}

/* As in PyTorch, the first gradient is not dampened. */
static void run_sgd(const update *u)
{
    const yk_optimizer *sgd = u->optimizer;
    bool has_momentum = sgd->kind == YK_SGD_WITH_MOMENTUM;
    const yk_sgd_args args = {
        .weights = u->weights,
        .grads = u->grads,
        .velocities = has_momentum ? u->state : NULL,
        .working = u->working,
        .count = u->count,
        .grad_scale = u->grad_scale,
        .weight_decay = (float)u->decay,
        .momentum = (float)sgd->momentum,
        .one_minus_beta = (float)(has_momentum && sgd->updates > 1 ? 1 - sgd->dampening : 1),
        .grad_share = sgd->nesterov,
        .velocity_share = (float)(sgd->nesterov ? sgd->momentum : 1),
        .learning_rate = (float)u->learning_rate,
        .keeps_grads = u->keeps_grads,
    };
    u->params->device->backend->sgd(u->params->device, &args);
}

static void update_by_tensor(update all, const yk_catalog *catalog)
{
    float *means = all.optimizer->state;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        update u = all;
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const yk_bucket *bucket = yk_bucket_of(u.params, tensor->param);
        if (!yk_is_updated_here(u.params, tensor))
            continue;
        aim(&u, bucket, tensor->param->offset + tensor->offset - bucket->first);
        take_rate(&u, i);
        const yk_adafactor_args args = {
            .weights = u.weights,
            .grads = u.grads,
            .row_means = means,
            .col_means = means + yk_factored_rows(tensor),
            .working = u.working,
            .totals = (double *)u.optimizer->scratch,
            .row_sums = u.optimizer->scratch + ALIGNED_FLOATS,
            .rows = yk_factored_rows(tensor),
            .cols = yk_factored_cols(tensor),
            .grad_scale = u.grad_scale,
            .one_minus_beta = (float)pow((double)u.optimizer->updates, ADAFACTOR_DECAY_RATE),
            .eps = ADAFACTOR_EPS,
            .decay = (float)(1 - u.learning_rate * u.decay),
            .learning_rate = (float)u.learning_rate,
        };
        u.params->device->backend->adafactor(u.params->device, &args);
        means += args.rows + args.cols;
    }
}

/* Updates `part`, which is numbered from the start of this rank's own. */
static void update_part(update *u, const yk_bucket *bucket, yk_range part, size_t tensor)
{
    const yk_optimizer *optimizer = u->optimizer;
    aim(u, bucket, part.first);
    take_rate(u, tensor);
    u->count = part.count;
    u->state = optimizer->state + (optimizer->state_size ? bucket->state_at + part.first : 0);
    (optimizer->kind == YK_ADAMW ? run_adamw : run_sgd)(u);
}

static void update_bucket(update u, const yk_catalog *catalog, const yk_bucket *bucket)
{
    if (!u.optimizer->rates)
        update_part(&u, bucket, (yk_range){0, bucket->own.count}, 0);
    for (size_t i = 0; u.optimizer->rates && i < catalog->tensors.count; i++) {
        const yk_param *param = catalog->tensors.items[i].param;
        int64_t start = param->offset - bucket->first - bucket->own.first;
        int64_t first = YK_MAX(start, 0), end = YK_MIN(start + param->size, bucket->own.count);
        update own = u;
        if (first < end && catalog->tensors.items[i].offset == 0)
            update_part(&own, bucket, (yk_range){first, end - first}, i);
    }
}

/* A sum to parts leaves this rank's own gradient in the others' parts. */
static void clear_other_parts(const update *u, const yk_bucket *bucket)
{
    yk_device *device = u->params->device;
    float *grads = u->optimizer->grads + bucket->grad_at;
    int64_t end = bucket->own.first + bucket->own.count;
    device->backend->zero(device, grads, (size_t)bucket->own.first * sizeof *grads);
    device->backend->zero(device, grads + end, (size_t)(bucket->size - end) * sizeof *grads);
}

/* Padding is zero and stays so. */
int yk_optimizer_update(yk_optimizer *optimizer, yoke_model *model, const yoke_options *options,
                        double learning_rate, double grad_scale)
{
    const yk_params *params = &model->params;
    update u = {optimizer, params, options, learning_rate, .grad_scale = (float)grad_scale};
    optimizer->updates++;
    if (optimizer->kind == YK_ADAFACTOR)
        update_by_tensor(u, &model->catalog);
    else
        yk_mark_grads_stale(params, optimizer->stale_grads);
    for (const yk_bucket *bucket = params->buckets.items;
         bucket < params->buckets.items + params->trained_buckets; bucket++) {
        if (bucket->own.count && optimizer->kind != YK_ADAFACTOR)
            update_bucket(u, &model->catalog, bucket);
        yk_start_all_gather(model, bucket);
        if (bucket->is_held && bucket->zero_stage == 1)
            clear_other_parts(&u, bucket);
    }
    return yk_finish_all_gather(model);
}
