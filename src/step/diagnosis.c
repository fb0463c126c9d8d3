/* Why a step's loss or gradient is not finite. */
#include <math.h>

#include "step/private.h"
#include "weights/tensors.h"

typedef struct {
    char text[320];
} finding;

/* Over all ranks. `shard` is the part that this one owns. */
static int sum_squares(yk_stepper *stepper, yk_shard shard, double *sum)
{
    yk_device *device = stepper->model->device;
    yk_clear_scratch(stepper);
    if (shard.count)
        device->backend->sum(device, &(yk_sum_args){.total = &stepper->totals->scratch,
                                                    .x = shard.data,
                                                    .count = shard.count,
                                                    .squares = true});
    YK_TRY(yk_read_scratch(stepper, sum));
    return yk_sum_over_ranks(stepper->model->rank, "measuring a tensor", sum, 1);
}

int yk_grad_squares_of(yk_stepper *stepper, const yk_hub_tensor *tensor, double *sum)
{
    *sum = 0;
    if (tensor->param->frozen)
        return YOKE_OK;
    return sum_squares(stepper, yk_owned_grads(stepper->model, stepper->optimizer.grads, tensor),
                       sum);
}

/* Names the tensor with the largest root mean square. */
static int examine_weights(yk_stepper *stepper, finding *found)
{
    const yoke_model *model = stepper->model;
    double largest = -1;
    for (size_t i = 0; i < model->catalog.tensors.count && isfinite(largest); i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        double squares;
        if (yk_master_dtype(&model->params, tensor->param) != YK_F32 ||
            yk_is_compressed(tensor->param))
            continue;
        YK_TRY(sum_squares(stepper, yk_owned_weights(model, tensor), &squares));
        const double typical = sqrt(squares / (double)yk_tensor_info_count(&tensor->info));
        if (typical <= largest)
            continue;
        largest = typical;
        if (isfinite(typical))
            snprintf(found->text, sizeof found->text,
                     "the forward pass overflowed, and the largest weights are %s's, about %.3g",
                     tensor->info.name, typical);
        else
            snprintf(found->text, sizeof found->text,
                     "the weights of %s are not finite, or far too large", tensor->info.name);
    }
    return YOKE_OK;
}

/* The gradient flows from the last tensor to the first, so the last that overflowed is named. */
static int examine_gradients(yk_stepper *stepper, finding *found)
{
    const yk_catalog *catalog = &stepper->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        double squares;
        YK_TRY(yk_grad_squares_of(stepper, tensor, &squares));
        if (!isfinite(squares))
            snprintf(found->text, sizeof found->text, "the gradient overflowed from %s back",
                     tensor->info.name);
    }
    return YOKE_OK;
}

static const char *remedy(bool has_trained, bool is_fp16)
{
    if (has_trained)
        return is_fp16 ? "lower --learning_rate, or use --bf16 or --fp32, which overflow later"
                       : "lower --learning_rate, or add a warm-up";
    return is_fp16 ? "no step has changed the model, so use --bf16 or --fp32, which overflow later"
                   : "no step has changed the model, so check its weights and the labels";
}

int yk_diagnose(yk_stepper *stepper)
{
    const yk_step_counts *counts = &stepper->counts;
    const bool is_fp16 = stepper->model->params.dtype == YK_F16;
    finding found = {"the gradient overflowed"};
    YK_TRY(isfinite(counts->loss) ? examine_gradients(stepper, &found)
                                  : examine_weights(stepper, &found));
    return yk_fail(YOKE_ENUMERIC, "step %lld has a loss of %g and a gradient norm of %g%s: %s; %s",
                   (long long)counts->steps + 1, counts->loss, counts->grad_norm,
                   is_fp16 ? ", and no loss scale helps" : "", found.text,
                   remedy(stepper->optimizer.updates > 0, is_fp16));
}
