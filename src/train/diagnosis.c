/* Why a step's loss or gradient is not finite. */
#include <math.h>

#include "train/trainer.h"
#include "weights/tensors.h"

/* Over all ranks. `shard` is the part that this one owns. */
static double sum_of_squares(yoke_trainer *trainer, yk_shard shard)
{
    yk_device *device = trainer->model->device;
    double sum = 0;
    yk_clear_forward_loss(trainer);
    if (shard.count)
        device->backend->sum(
            device, &(yk_sum_args){&trainer->totals->forward_loss, shard.data, shard.count, true});
    yk_read_forward_loss(trainer, 1, &sum);
    return sum;
}

static void examine_weights(yoke_trainer *trainer, char *finding, size_t size)
{
    const yoke_model *model = trainer->model;
    double largest = -1;
    for (size_t i = 0; i < model->catalog.tensors.count && isfinite(largest); i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        if (yk_master_dtype(&model->params, tensor->param) != YK_F32)
            continue;
        double typical = sqrt(sum_of_squares(trainer, yk_owned_weights(model, tensor)) /
                              (double)yk_tensor_info_count(&tensor->info));
        if (typical <= largest)
            continue;
        if (isfinite(largest = typical))
            snprintf(finding, size,
                     "the forward pass overflowed, and the largest weights are %s's, about %.3g",
                     tensor->info.name, typical);
        else
            snprintf(finding, size, "the weights of %s are not finite, or far too large",
                     tensor->info.name);
    }
}

/* The gradient flows from the last tensor to the first. */
static void examine_gradients(yoke_trainer *trainer, char *finding, size_t size)
{
    const yk_catalog *catalog = &trainer->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const yk_shard grads = yk_owned_grads(trainer->model, trainer->optimizer.grads, tensor);
        if (!tensor->param->frozen && !isfinite(sum_of_squares(trainer, grads)))
            snprintf(finding, size, "the gradient overflowed from %s back", tensor->info.name);
    }
}

int yk_diagnose(yoke_trainer *trainer)
{
    const yoke_trainer_state *state = &trainer->state;
    char finding[320] = "the gradient overflowed";
    (isfinite(state->loss) ? examine_gradients : examine_weights)(trainer, finding, sizeof finding);
    bool is_half = trainer->model->params.dtype == YK_F16;
    const char *remedy =
        trainer->optimizer.updates == 0
            ? is_half
                  ? "no step has changed the model, so use --bf16 or --fp32, which overflow later"
                  : "no step has changed the model, so check its weights and the labels"
        : is_half ? "lower --learning_rate, or use --bf16 or --fp32, which overflow later"
                  : "lower --learning_rate, or add a warm-up";
    return yk_fail(YOKE_ENUMERIC, "step %lld has a loss of %g and a gradient norm of %g%s: %s; %s",
                   (long long)state->step + 1, state->loss, state->grad_norm,
                   is_half ? ", and no loss scale helps" : "", finding, remedy);
}
