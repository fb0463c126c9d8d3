/* One optimizer step: forward and backward over its rows, then the update. */
#include <math.h>

#include "base/counter_random.h"
#include "base/system.h"
#include "train/trainer.h"

enum { STEPS_BEFORE_DOUBLING = 2000 };

static yk_pass training_pass(const yoke_trainer *trainer, bool recorded)
{
    const yoke_options *options = trainer->options;
    uint64_t key = yk_random_fold((uint64_t)options->seed, YK_RANDOM_DROPOUT);
    return (yk_pass){.grads = recorded ? trainer->optimizer.grads : NULL,
                     .dropout = true,
                     .dropout_rate = YK_GIVEN(options, dropout) ? options->dropout : -1,
                     .label_smoothing = (float)options->label_smoothing_factor,
                     .random_key = yk_random_fold(key, (uint64_t)trainer->state.step)};
}

static bool pack_pending(yoke_trainer *trainer, size_t *row)
{
    double started = yk_seconds();
    bool has_labels = yk_pack_pass(trainer, trainer->step.pending, row, 0, trainer->step.rows);
    trainer->state.spent.data += yk_seconds() - started;
    return has_labels;
}

/* Masks are drawn here, by the step and the row's place in it. */
static int copy_rows(yoke_trainer *trainer, const yoke_dataset *from, const size_t *rows,
                     size_t count)
{
    yoke_dataset *to = trainer->step.pending;
    uint64_t key = yk_random_fold((uint64_t)trainer->options->seed, YK_RANDOM_MASKS);
    key = yk_random_fold(key, (uint64_t)trainer->state.step);
    to->rows.count = to->values.count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t row = rows ? rows[i] : i;
        if (row >= from->rows.count)
            return yk_fail(YOKE_EINVALID, "there is no row %zu: the dataset has %zu", row,
                           from->rows.count);
        int status = yk_check_dataset_row(trainer, from, row);
        if (status)
            return yk_fail(status, "the batch, row %zu: %s", i, yoke_error_last());
        YK_TRY(yk_dataset_push(
            to, yk_trainer_row(trainer, from, row, yk_random_fold(key, trainer->step.rows + i))));
    }
    return YOKE_OK;
}

/* Rows that make a single pass stay on the tape; any others are run again going backward. */
static int score_pending(yoke_trainer *trainer, double *loss)
{
    yk_step *step = &trainer->step;
    yk_clear_forward_loss(trainer);
    for (size_t row = 0, passes = 0; pack_pending(trainer, &row); passes++) {
        step->is_recorded = passes == 0 && row == step->pending->rows.count;
        yk_pass pass = training_pass(trainer, step->is_recorded);
        pass.forward_loss = &trainer->totals->forward_loss;
        yk_runner_forward(&trainer->runner, pass);
        YK_TRY(yk_tape_status(&trainer->runner.tape));
    }
    return yk_read_forward_loss(trainer, step->pending_labels, loss);
}

int yoke_trainer_forward(yoke_trainer *trainer, const yoke_dataset *data, const size_t *rows,
                         size_t count, double *loss)
{
    yk_step *step = &trainer->step;
    yk_workload workload;
    step->has_pending = step->is_recorded = false;
    YK_TRY(copy_rows(trainer, data, rows, count));
    YK_TRY(yk_survey_rows(trainer, step->pending, "the batch", true, &workload));
    YK_TRY(yk_plan(trainer, YK_TRAINING, workload.load));
    step->pending_labels = workload.load.targets;
    if (loss)
        YK_TRY(score_pending(trainer, loss));
    step->has_pending = true;
    return YOKE_OK;
}

static int run_tape_backward(yoke_trainer *trainer)
{
    double loss_grad = trainer->loss_scale / (double)trainer->step.divisor;
    yk_tape_backward(&trainer->runner.tape, (float)loss_grad, &trainer->totals->step_loss);
    return yk_tape_status(&trainer->runner.tape);
}

int yoke_trainer_backward(yoke_trainer *trainer)
{
    yk_step *step = &trainer->step;
    if (!step->has_pending)
        return yk_fail(YOKE_EINVALID, "call yoke_trainer_forward() before each backward");
    step->has_pending = false;
    if (step->divisor == 0)
        step->divisor = step->pending_labels;
    if (step->is_recorded)
        YK_TRY(run_tape_backward(trainer));
    for (size_t row = 0; !step->is_recorded && pack_pending(trainer, &row);) {
        trainer->runner.tape.flops = 0;
        yk_runner_forward(&trainer->runner, training_pass(trainer, true));
        YK_TRY(run_tape_backward(trainer));
        trainer->flops += trainer->runner.tape.flops;
        if (trainer->in_loop && row < step->pending->rows.count)
            YK_TRY(yk_trainer_notify(trainer, YOKE_ON_SUBSTEP_END));
    }
    step->rows += (int64_t)step->pending->rows.count;
    step->labels += step->pending_labels;
    for (size_t i = 0; i < step->pending->rows.count; i++) {
        yk_row row = yk_dataset_at(step->pending, i);
        step->tokens += row.length;
        if (trainer->model->config->head == YK_TARGET_TOKENS)
            step->tokens += yk_row_load(trainer->model->config, row, false).decoder_tokens;
    }
    return YOKE_OK;
}

static int read_totals(yoke_trainer *trainer, yk_totals *totals)
{
    yk_device *device = trainer->model->device;
    device->backend->sum(device,
                         &(yk_sum_args){&trainer->totals->grad_squares, trainer->optimizer.grads,
                                        trainer->model->params.trained_size, true});
    device->backend->download(device, totals, trainer->totals, sizeof *totals);
    device->backend->zero(device, trainer->totals, sizeof *totals);
    return yk_device_status(device);
}

/* A lower scale can mend a gradient, but not a loss. */
static bool is_hopeless(const yoke_trainer *trainer)
{
    const yoke_trainer_state *state = &trainer->state;
    bool ends_untrained = state->step + 1 == state->max_steps && trainer->optimizer.updates == 0;
    return trainer->loss_scale <= 1 || (ends_untrained && !isfinite(state->loss));
}

static int drop_gradient(yoke_trainer *trainer)
{
    const yk_params *params = &trainer->model->params;
    int status = is_hopeless(trainer) ? yk_diagnose(trainer) : YOKE_OK;
    params->device->backend->zero(params->device, trainer->optimizer.grads,
                                  (size_t)params->trained_size * sizeof(float));
    YK_TRY(status);
    trainer->loss_scale /= 2;
    trainer->steps_at_this_scale = 0;
    trainer->state.skipped_steps++;
    return YOKE_OK;
}

static int update(yoke_trainer *trainer, const yk_step *step, double learning_rate)
{
    yoke_trainer_state *state = &trainer->state;
    yk_params *params = &trainer->model->params;
    yk_totals totals = {0};
    YK_TRY(read_totals(trainer, &totals));
    double grad_scale = (double)step->divisor / (double)step->labels / trainer->loss_scale;
    state->loss = totals.step_loss / (double)step->labels;
    state->grad_norm = sqrt(totals.grad_squares) * grad_scale;
    if (!isfinite(state->loss) || !isfinite(state->grad_norm))
        return drop_gradient(trainer);

    if (trainer->options->max_grad_norm > 0)
        grad_scale *= fmin(trainer->options->max_grad_norm / (state->grad_norm + 1e-6), 1);
    if (trainer->in_loop)
        YK_TRY(yk_trainer_notify(trainer, YOKE_ON_PRE_OPTIMIZER_STEP));
    yk_optimizer_update(&trainer->optimizer, trainer->model, trainer->options, learning_rate,
                        grad_scale);
    if (params->dtype == YK_F16 && ++trainer->steps_at_this_scale % STEPS_BEFORE_DOUBLING == 0)
        trainer->loss_scale *= 2;
    YK_TRY(yk_device_status(params->device));
    return trainer->in_loop ? yk_trainer_notify(trainer, YOKE_ON_OPTIMIZER_STEP) : YOKE_OK;
}

int yoke_trainer_step(yoke_trainer *trainer, double learning_rate)
{
    if (!(learning_rate >= 0) || isinf(learning_rate))
        return yk_fail(YOKE_EINVALID, "the learning rate is %g; it must be 0 or more, and finite",
                       learning_rate);
    yoke_trainer_state *state = &trainer->state;
    const yk_step step = trainer->step;
    if (step.rows == 0)
        return yk_fail(YOKE_EINVALID, "call yoke_trainer_backward() on some rows before each step");
    trainer->step = (yk_step){.pending = step.pending};
    state->loss = NAN;
    state->grad_norm = 0;
    state->learning_rate = learning_rate;
    if (step.labels > 0)
        YK_TRY(update(trainer, &step, learning_rate));
    state->step++;
    state->rows += step.rows;
    state->tokens += step.tokens;
    return YOKE_OK;
}

double yoke_trainer_learning_rate(const yoke_trainer *trainer, int64_t max_steps)
{
    return yk_learning_rate(trainer->options, &trainer->rate_settings,
                            trainer->state.step - trainer->state.skipped_steps, max_steps);
}
