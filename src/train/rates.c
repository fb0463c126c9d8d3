/* Rates for a caller's own loop: the schedule's, and each tensor's. */
#include <math.h>

#include "train/trainer.h"

static int check_packed(const yk_catalog *catalog, const yk_rate *rates)
{
    const yk_hub_tensor *tensors = catalog->tensors.items;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        size_t first = i;
        while (tensors[first].offset > 0 || tensors[first].param != tensors[i].param)
            first--;
        if (rates[i].learning_rate_factor != rates[first].learning_rate_factor ||
            rates[i].weight_decay != rates[first].weight_decay)
            return yk_fail(YOKE_EUNSUPPORTED,
                           "%s is trained in one piece with %s; give both the same learning rate "
                           "and weight decay",
                           tensors[i].info.name, tensors[first].info.name);
    }
    return YOKE_OK;
}

int yoke_trainer_set_rates(yoke_trainer *trainer, const yoke_rate *rates, size_t count)
{
    const yk_catalog *catalog = &trainer->model->catalog;
    YK_AUTO_FREE yk_rate *all = yk_alloc(catalog->tensors.count, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        bool decays = !yk_is_vector(catalog->tensors.items[i].param);
        all[i] = (yk_rate){1, decays ? trainer->options->weight_decay : 0};
    }
    for (const yoke_rate *rate = rates; rate < rates + count; rate++) {
        const yk_hub_tensor *tensor;
        YK_TRY(yk_find_tensor(trainer->model, rate->tensor, &tensor));
        if (!isfinite(rate->learning_rate_factor + rate->weight_decay) ||
            rate->learning_rate_factor < 0 || rate->weight_decay < 0)
            return yk_fail(YOKE_EINVALID, "the rates of %s must be 0 or more, and finite",
                           rate->tensor);
        all[tensor - catalog->tensors.items] =
            (yk_rate){rate->learning_rate_factor, rate->weight_decay};
    }
    YK_TRY(check_packed(catalog, all));
    free(trainer->optimizer.rates);
    trainer->optimizer.rates = all;
    all = NULL;
    return YOKE_OK;
}

int yoke_learning_rate(const yoke_options *options, int64_t step, int64_t max_steps, double *rate)
{
    yk_rate_settings settings = {0};
    options = yk_options_or_defaults(options);
    YK_TRY(yk_rate_settings_read(&settings, options));
    *rate = yk_learning_rate(options, &settings, step, max_steps);
    return YOKE_OK;
}
