#include "train/optimizer.h"

#include <math.h>

size_t yk_optimizer_size(const yk_params *params)
{
    return 3 * (size_t)params->trained_size * sizeof(float);
}

int yk_optimizer_allocate(yk_optimizer *optimizer, const yk_params *params)
{
    float *block =
        yk_device_alloc(params->device, yk_optimizer_size(params), "gradients and AdamW's state");
    if (!block)
        return yk_fail(YOKE_ENOMEM,
                       "%s; add --use_peft, or choose a smaller model or a larger device",
                       yoke_error_last());
    *optimizer =
        (yk_optimizer){block, block + params->trained_size, block + 2 * params->trained_size, 0};
    return YOKE_OK;
}

void yk_optimizer_free(yk_optimizer *optimizer, const yk_params *params)
{
    params->device->backend->release(params->device, optimizer->grads, yk_optimizer_size(params));
}

static double decay_of(const yk_param *param, const yoke_options *options)
{
    return param->kind == YK_BIAS || param->kind == YK_GAIN ? 0 : options->weight_decay;
}

void yk_optimizer_update(yk_optimizer *optimizer, yk_params *params, const yoke_options *options,
                         double learning_rate, double grad_scale)
{
    double updates = (double)++optimizer->updates;
    yk_adamw_args args = {
        .grad_scale = (float)grad_scale,
        .one_minus_beta1 = (float)(1 - options->adam_beta1),
        .one_minus_beta2 = (float)(1 - options->adam_beta2),
        .step_size = (float)(learning_rate / (1 - pow(options->adam_beta1, updates))),
        .variance_scale = (float)(1 / sqrt(1 - pow(options->adam_beta2, updates))),
        .eps = (float)options->adam_epsilon,
    };
    /* One call for each run of parameters that decay alike. Padding is zero and stays so. */
    size_t trained = 0;
    while (trained < params->list.count && !params->list.items[trained]->frozen)
        trained++;
    for (size_t i = 0; i < trained;) {
        const yk_param *first = params->list.items[i];
        double decay = decay_of(first, options);
        args.count = 0;
        while (i < trained && decay_of(params->list.items[i], options) == decay)
            args.count += params->list.items[i++]->size;
        args.weights = params->weights + first->offset;
        args.grads = optimizer->grads + first->offset;
        args.means = optimizer->means + first->offset;
        args.variances = optimizer->variances + first->offset;
        if (params->dtype != YK_F32)
            args.working = yk_param_in(first, params->working, params->dtype);
        args.decay = (float)(1 - learning_rate * decay);
        params->device->backend->adamw(params->device, &args);
    }
}
