/* A step's rows, forward and backward. */
#include "base/counter_random.h"
#include "base/system.h"
#include "models/traffic.h"
#include "train/trainer.h"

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

static yk_range all_pending(const yoke_trainer *trainer)
{
    return (yk_range){0, (int64_t)trainer->step.pending->rows.count};
}

static bool pack_pending(yoke_trainer *trainer, yk_range *rows)
{
    double started = yk_seconds();
    bool has_labels = yk_pack_pass(trainer, trainer->step.pending, rows, 0, trainer->places.items);
    trainer->state.spent.data += yk_seconds() - started;
    return has_labels;
}

static void clear_pending(yoke_trainer *trainer)
{
    yk_step *step = &trainer->step;
    step->has_pending = step->is_recorded = false;
    step->pending->rows.count = step->pending->values.count = trainer->places.count = 0;
}

/* Masks and dropout follow from the step and the row's place in it, whichever rank has the row. */
static int add_pending(yoke_trainer *trainer, const yoke_dataset *from, size_t row, size_t in_batch)
{
    int64_t place = trainer->step.rows + (int64_t)in_batch;
    uint64_t key = yk_random_fold((uint64_t)trainer->options->seed, YK_RANDOM_MASKS);
    key = yk_random_fold(yk_random_fold(key, (uint64_t)trainer->state.step), (uint64_t)place);
    if (row >= from->rows.count)
        return yk_fail(YOKE_EINVALID, "there is no row %zu: the dataset has %zu", row,
                       from->rows.count);
    int status = yk_check_dataset_row(trainer, from, row);
    if (status)
        return yk_fail(status, "the batch, row %zu: %s", in_batch, yoke_error_last());
    YK_TRY(yk_list_push(&trainer->places, (int32_t)place));
    return yk_dataset_push(trainer->step.pending, yk_trainer_row(trainer, from, row, key));
}

static int plan_pending(yoke_trainer *trainer)
{
    const yoke_model *model = trainer->model;
    yk_step *step = &trainer->step;
    yk_workload workload;
    YK_TRY(yk_survey_rows(trainer, step->pending, "the batch", true, &workload));
    YK_TRY(yk_plan(trainer, YK_TRAINING, workload.load));
    double sums[3] = {0};
    if (yk_is_last_stage(model)) {
        sums[0] = (double)step->pending->rows.count;
        sums[1] = (double)workload.load.targets;
        for (size_t i = 0; i < step->pending->rows.count; i++)
            sums[2] += (double)yk_row_tokens(model->config, yk_dataset_at(step->pending, i));
    }
    YK_TRY(yk_sum_over_ranks(model->rank, "counting a step's labels", sums, YK_COUNT(sums)));
    step->pending_rows = (int64_t)sums[0];
    step->pending_labels = (int64_t)sums[1];
    step->pending_tokens = (int64_t)sums[2];
    return YOKE_OK;
}

int yk_take_rows(yoke_trainer *trainer, const yoke_dataset *data, const size_t *rows,
                 const int32_t *replicas, size_t count)
{
    clear_pending(trainer);
    for (size_t i = 0; i < count; i++)
        if (replicas[i] == yoke_model_replica(trainer->model))
            YK_TRY(add_pending(trainer, data, rows[i], i));
    YK_TRY(plan_pending(trainer));
    trainer->step.has_pending = true;
    return YOKE_OK;
}

/* Rows that make a single pass stay on the tape, unless other ranks have a part in that pass. Any
 * others are run again going backward. */
static int score_pending(yoke_trainer *trainer, double *loss)
{
    const yoke_model *model = trainer->model;
    yk_step *step = &trainer->step;
    bool may_keep = !yk_moves_in_lockstep(model, true) && model->params.sharing.stages == 1;
    yk_clear_forward_loss(trainer);
    for (yk_range left = all_pending(trainer); pack_pending(trainer, &left); may_keep = false) {
        step->is_recorded = may_keep && !left.count;
        yk_pass pass = training_pass(trainer, step->is_recorded);
        pass.forward_loss = &trainer->totals->forward_loss;
        YK_TRY(yk_runner_forward(&trainer->runner, pass, NULL));
    }
    YK_TRY(yk_runner_keep_company(model, NULL));
    return yk_read_forward_loss(trainer, step->pending_labels, loss);
}

/* The replicas' rows count as one batch, in the order of the replicas. */
static int count_earlier_rows(const yoke_model *model, size_t own, size_t *earlier)
{
    const yk_group replicas = yk_replicas_of(model);
    YK_AUTO_FREE size_t *counts = yk_alloc((size_t)replicas.count, sizeof *counts);
    YK_TRY(counts ? yk_share(model->rank, replicas, "starting a forward", &own, sizeof own, counts)
                  : YOKE_ENOMEM);
    for (int i = 0; i < yoke_model_replica(model); i++)
        *earlier += counts[i];
    return YOKE_OK;
}

int yoke_trainer_forward(yoke_trainer *trainer, const yoke_dataset *data, const size_t *rows,
                         size_t count, double *loss)
{
    size_t earlier = 0;
    clear_pending(trainer);
    YK_TRY(count_earlier_rows(trainer->model, count, &earlier));
    for (size_t i = 0; i < count; i++)
        YK_TRY(add_pending(trainer, data, rows ? rows[i] : i, earlier + i));
    YK_TRY(plan_pending(trainer));
    if (loss)
        YK_TRY(score_pending(trainer, loss));
    trainer->step.has_pending = true;
    return YOKE_OK;
}

/* Only the built-in loop knows which pass is a step's last. */
static int run_backward(yoke_trainer *trainer, bool is_last)
{
    double loss_grad = trainer->loss_scale / (double)trainer->step.divisor;
    int status = yk_runner_backward(&trainer->runner, (float)loss_grad, &trainer->totals->step_loss,
                                    is_last && trainer->in_loop);
    trainer->step.flops += trainer->runner.flops;
    trainer->runner.flops = 0;
    return status;
}

static int run_passes(yoke_trainer *trainer)
{
    yk_runner *runner = &trainer->runner;
    yk_range left = trainer->step.is_recorded ? (yk_range){0} : all_pending(trainer);
    while (pack_pending(trainer, &left)) {
        YK_TRY(yk_runner_forward(runner, training_pass(trainer, true), NULL));
        if (yk_runner_is_full(runner))
            YK_TRY(run_backward(trainer, !left.count && runner->in_flight == 1));
        if (trainer->in_loop && left.count)
            YK_TRY(yk_trainer_notify(trainer, YOKE_ON_SUBSTEP_END));
    }
    while (runner->in_flight)
        YK_TRY(run_backward(trainer, runner->in_flight == 1));
    return yk_runner_keep_company(trainer->model, trainer->optimizer.grads);
}

int yoke_trainer_backward(yoke_trainer *trainer)
{
    yk_step *step = &trainer->step;
    if (!step->has_pending)
        return yk_fail(YOKE_EINVALID, "call yoke_trainer_forward() before each backward");
    step->has_pending = false;
    if (step->divisor == 0)
        step->divisor = step->pending_labels;
    trainer->runner.in_flight = step->is_recorded; /* a forward with no backward is forgotten */
    YK_TRY(run_passes(trainer));
    step->rows += step->pending_rows;
    step->labels += step->pending_labels;
    step->tokens += step->pending_tokens;
    return YOKE_OK;
}
