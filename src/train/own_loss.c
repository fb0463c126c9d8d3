/* Forward and backward for a caller that weighs the losses itself, or makes its own from logits. */
#include "train/trainer.h"

static int open_port(yoke_trainer *trainer)
{
    const yoke_config *config = trainer->model->config;
    int32_t labels = yoke_config_label_count(config);
    return yk_output_port_open(&trainer->port, labels ? labels : config->shape.vocab_size);
}

static int read_own_loss(yoke_trainer *trainer, double *sum)
{
    yk_device *device = trainer->model->device;
    device->backend->download(device, sum, &trainer->totals->forward_loss, sizeof *sum);
    return yk_device_status(device);
}

int yoke_trainer_run_forward(yoke_trainer *trainer, const yoke_dataset *data, yoke_forward *forward)
{
    yk_step *step = &trainer->step;
    yk_workload workload;
    yk_clear_pending(trainer);
    for (size_t i = 0; i < data->rows.count; i++)
        YK_TRY(yk_add_pending(trainer, data, i, forward->first_place + (int64_t)i,
                              forward->all_tokens));
    YK_TRY(yk_survey_rows(trainer, step->pending, "the batch", true, &workload));
    YK_TRY(yk_plan(trainer, forward->for_backward ? YK_TRAINING : YK_SCORING, workload.load));
    if (forward->logits)
        YK_TRY(open_port(trainer));
    step->is_own = true;
    step->without_dropout = !forward->dropout;
    trainer->port.has_no_labels = forward->all_tokens;
    trainer->port.logits = forward->logits;
    int status = yk_forward_pending(trainer, forward->for_backward);
    trainer->port.logits = NULL;
    YK_TRY(status);
    forward->targets = yk_is_last_stage(trainer->model->parallel) ? workload.load.targets : 0;
    step->has_pending = forward->for_backward;
    return read_own_loss(trainer, &forward->loss);
}

int yoke_trainer_run_backward(yoke_trainer *trainer, const yoke_backward *backward)
{
    yk_step *step = &trainer->step;
    const yoke_dataset *rows = step->pending;
    YK_TRY(yk_check_backward(trainer, true));
    if (trainer->port.has_no_labels && !backward->logit_grads && rows->rows.count)
        return yk_fail(YOKE_EINVALID, "a forward on all tokens has no loss; give logit_grads");
    if (backward->logit_grads)
        YK_TRY(open_port(trainer));
    step->is_weighted = true;
    trainer->port.grads = backward->logit_grads;
    int status = yk_backward_pending(trainer, backward->weight, false);
    trainer->port.grads = NULL;
    if (status || !yk_is_last_stage(trainer->model->parallel))
        return status;
    step->loss += backward->loss;
    step->rows += (int64_t)rows->rows.count;
    for (size_t i = 0; i < rows->rows.count; i++)
        step->tokens += yk_row_tokens(trainer->model->config, yk_dataset_at(rows, i));
    return YOKE_OK;
}
