/* The end of a step: the ranks' gradients are summed, clipped and applied. */
#include <math.h>

#include "backend/self_test/guard.h"
#include "train/trainer.h"

enum { STEPS_BEFORE_DOUBLING = 2000 };

static int sum_step(yoke_trainer *trainer, yk_step *step)
{
    yoke_trainer_state *state = &trainer->state;
    yk_rank *rank = trainer->model->rank;
    yk_device *device = trainer->model->device;
    yk_totals totals = {0};
    if (step->is_summed)
        return YOKE_OK;
    YK_TRY(yk_optimizer_sync_grads(&trainer->optimizer));
    yk_optimizer_add_grad_squares(&trainer->optimizer, &trainer->totals->grad_squares);
    device->backend->download(device, &totals, trainer->totals, sizeof totals);
    device->backend->zero(device, trainer->totals, sizeof totals);
    YK_TRY(yk_device_status(device));
    const yk_usage usage = yk_throughput_usage(trainer);
    enum { LOSS, SQUARES, FLOPS, BUSY, MEMORY, ROWS, TOKENS, SUMS };
    double sums[SUMS] = {step->is_weighted ? step->loss : totals.step_loss,
                         totals.grad_squares,
                         step->flops,
                         usage.busy,
                         (double)usage.memory,
                         (double)step->rows,
                         (double)step->tokens};
    YK_TRY(yk_sum_over_ranks(rank, "ending a step", sums, SUMS));
    if (step->is_weighted) {
        step->rows = (int64_t)sums[ROWS];
        step->tokens = (int64_t)sums[TOKENS];
        step->labels = step->divisor = 1;
    }
    trainer->flops += sums[FLOPS];
    state->utilization = sums[BUSY] / rank->count;
    state->memory_in_use = (size_t)(sums[MEMORY] / rank->count);
    step->grad_scale = step->divisor / step->labels / trainer->loss_scale;
    state->loss = sums[LOSS] / step->labels;
    state->grad_norm = step->norm = sqrt(sums[SQUARES]) * step->grad_scale;
    step->is_summed = true;
    return YOKE_OK;
}

static void clip(yk_step *step, double max_norm)
{
    double factor = fmin(max_norm / (step->norm + 1e-6), 1);
    step->grad_scale *= factor;
    step->norm *= factor;
}

static bool has_gradient(const yk_step *step)
{
    return step->labels > 0 || step->is_weighted;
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
    int status = is_hopeless(trainer) ? yk_diagnose(trainer) : YOKE_OK;
    yk_optimizer_zero_grads(&trainer->optimizer);
    YK_TRY(status);
    trainer->loss_scale /= 2;
    trainer->steps_at_this_scale = 0;
    trainer->state.skipped_steps++;
    return YOKE_OK;
}

static int update(yoke_trainer *trainer, yk_step *step, double learning_rate)
{
    yoke_trainer_state *state = &trainer->state;
    yk_params *params = &trainer->model->params;
    YK_TRY(sum_step(trainer, step));
    if (!isfinite(state->loss) || !isfinite(state->grad_norm))
        return drop_gradient(trainer);

    if (trainer->options->max_grad_norm > 0)
        clip(step, trainer->options->max_grad_norm);
    if (trainer->in_loop)
        YK_TRY(yk_trainer_notify(trainer, YOKE_ON_PRE_OPTIMIZER_STEP));
    YK_TRY(yk_optimizer_step(&trainer->optimizer, learning_rate, step->grad_scale));
    YK_TRY(yk_device_status(params->device));
    if (params->dtype == YK_F16 && ++trainer->steps_at_this_scale % STEPS_BEFORE_DOUBLING == 0)
        trainer->loss_scale *= 2;
    return trainer->in_loop ? yk_trainer_notify(trainer, YOKE_ON_OPTIMIZER_STEP) : YOKE_OK;
}

int yoke_trainer_step(yoke_trainer *trainer, double learning_rate)
{
    if (!(learning_rate >= 0) || isinf(learning_rate))
        return yk_fail(YOKE_EINVALID, "the learning rate is %g; it must be 0 or more, and finite",
                       learning_rate);
    yoke_trainer_state *state = &trainer->state;
    yk_step step = trainer->step;
    if (step.rows == 0 && !step.is_weighted)
        return yk_fail(YOKE_EINVALID, "call yoke_trainer_backward() on some rows before each step");
    trainer->step = (yk_step){.pending = step.pending};
    state->learning_rate = learning_rate;
    if (has_gradient(&step)) {
        YK_TRY(update(trainer, &step, learning_rate));
    } else {
        state->loss = NAN;
        state->grad_norm = 0;
    }
    yk_announce_self_test(trainer->model->device);
    state->step++;
    state->rows += step.rows;
    state->tokens += step.tokens;
    return YOKE_OK;
}

int yoke_trainer_clip(yoke_trainer *trainer, double max_norm, double *norm)
{
    yk_step *step = &trainer->step;
    *norm = 0;
    if (!(max_norm >= 0))
        return yk_fail(YOKE_EINVALID, "the norm to clip to is %g; it must be 0 or more", max_norm);
    if (!has_gradient(step))
        return YOKE_OK;
    YK_TRY(sum_step(trainer, step));
    *norm = step->norm;
    clip(step, max_norm);
    return YOKE_OK;
}

int yoke_trainer_discard(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    if (has_gradient(&trainer->step)) {
        yk_optimizer_zero_grads(&trainer->optimizer);
        device->backend->zero(device, trainer->totals, sizeof *trainer->totals);
    }
    trainer->step = (yk_step){.pending = trainer->step.pending};
    return yk_device_status(device);
}

double yoke_trainer_learning_rate(const yoke_trainer *trainer, int64_t max_steps)
{
    return yk_learning_rate(trainer->options, &trainer->rate_settings,
                            trainer->state.step - trainer->state.skipped_steps, max_steps);
}
