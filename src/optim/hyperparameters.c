/* What a caller may change between steps: hyperparameters, and each tensor's rates. */
#include <math.h>

#include "base/printable.h"
#include "optim/state.h"

static const yk_hyperparameter weight_decay = {.name = "weight_decay", .most = 1e6};

static int check_range(const yk_hyperparameter *hyperparameter, double value)
{
    if (value >= hyperparameter->least && value <= hyperparameter->most)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, "%s is %g; it must be from %g to %.9g", hyperparameter->name,
                   value, hyperparameter->least, hyperparameter->most);
}

int yk_optimizer_set(yk_optimizer *optimizer, const char *name, double value)
{
    const yk_optimizer_kind *kind = optimizer->kind;
    if (!strcmp(name, weight_decay.name)) {
        YK_TRY(check_range(&weight_decay, value));
        optimizer->weight_decay = value;
        return YOKE_OK;
    }
    char known[128] = "weight_decay";
    for (int i = 0; i < YK_MOST_HYPERPARAMETERS && kind->hyperparameters[i].name; i++) {
        const yk_hyperparameter *hyperparameter = &kind->hyperparameters[i];
        if (!strcmp(name, hyperparameter->name)) {
            yk_optimizer changed = *optimizer;
            changed.hyperparameters[i] = value;
            YK_TRY(check_range(hyperparameter, value));
            if (kind->check)
                YK_TRY(kind->check(&changed));
            optimizer->hyperparameters[i] = value;
            return YOKE_OK;
        }
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, ", %s", hyperparameter->name);
    }
    return yk_fail(YOKE_EINVALID, "%s has no \"%s\" to change; it has %s", optimizer->name,
                   yk_printable(name).text, known);
}

/* The first of the tensors that share this one's parameter, as Q, K and V do. */
static size_t first_of_param(const yk_hub_tensor *tensors, size_t tensor)
{
    size_t first = tensor;
    while (tensors[first].offset > 0 || tensors[first].param != tensors[tensor].param)
        first--;
    return first;
}

/* A parameter's tensors take one update together, unless their rates differ. */
static void mark_apart(const yk_catalog *catalog, yk_tensor_rates *rates)
{
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        yk_tensor_rates *first = &rates[first_of_param(catalog->tensors.items, i)];
        const bool has_same_decay = rates[i].weight_decay == first->weight_decay ||
                                    (isnan(rates[i].weight_decay) && isnan(first->weight_decay));
        first->is_apart |=
            rates[i].learning_rate_factor != first->learning_rate_factor || !has_same_decay;
    }
    for (size_t i = 0; i < catalog->tensors.count; i++)
        rates[i].is_apart = rates[first_of_param(catalog->tensors.items, i)].is_apart;
}

int yk_optimizer_set_rates(yk_optimizer *optimizer, const yoke_rate *rates, size_t count)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    YK_AUTO_FREE yk_tensor_rates *all = yk_alloc(catalog->tensors.count, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < catalog->tensors.count; i++)
        all[i] = (yk_tensor_rates){.learning_rate_factor = 1, .weight_decay = NAN};
    for (size_t i = 0; i < count; i++) {
        const yoke_rate *rate = &rates[i];
        const yk_hub_tensor *tensor;
        YK_TRY(yk_find_tensor(optimizer->model, rate->tensor, &tensor));
        if (!isfinite(rate->learning_rate_factor + rate->weight_decay) ||
            rate->learning_rate_factor < 0 || rate->weight_decay < 0)
            return yk_fail(YOKE_EINVALID, "the rates of %s must be 0 or more, and finite",
                           rate->tensor);
        all[tensor - catalog->tensors.items] = (yk_tensor_rates){
            .learning_rate_factor = rate->learning_rate_factor,
            .weight_decay = rate->weight_decay,
        };
    }
    mark_apart(catalog, all);
    free(optimizer->rates);
    optimizer->rates = all;
    all = NULL;
    return YOKE_OK;
}
