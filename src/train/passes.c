/* A step's rows, forward and backward. */
#include "base/counter_random.h"
#include "base/system.h"
#include "parallel/sync.h"
#include "train/classes.h"

static yk_tape_mode training_pass(yoke_trainer *trainer, bool recorded)
{
    const yoke_options *options = trainer->options;
    uint64_t key = yk_random_fold((uint64_t)options->seed, YK_RANDOM_DROPOUT);
    return (yk_tape_mode){.grads = recorded ? trainer->optimizer.grads : NULL,
                          .stale_grads = trainer->optimizer.stale_grads,
                          .dropout = !trainer->step.without_dropout,
                          .port = &trainer->port,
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
    bool has_labels =
        yk_pack_micro_batch(trainer, trainer->step.pending, rows, 0, trainer->places.items);
    trainer->state.spent.data += yk_seconds() - started;
    return has_labels;
}

void yk_clear_pending(yoke_trainer *trainer)
{
    yk_step *step = &trainer->step;
    step->has_pending = step->is_recorded = step->without_dropout = false;
    trainer->port.has_no_labels = false;
    step->pending->rows.count = step->pending->values.count = trainer->places.count = 0;
}

/* Masks and dropout follow from the step and the row's place in it, whichever rank has the row. */
int yk_add_pending(yoke_trainer *trainer, const yoke_dataset *from, size_t row, int64_t place,
                   bool wants_all)
{
    const yoke_config *config = trainer->model->config;
    uint64_t key = yk_random_fold((uint64_t)trainer->options->seed, YK_RANDOM_MASKS);
    key = yk_random_fold(yk_random_fold(key, (uint64_t)trainer->state.step), (uint64_t)place);
    YK_TRY(yk_dataset_check_index(from, row));
    yk_row whole = yk_dataset_at(from, row);
    whole.wants_all = wants_all;
    whole.labels = config->head == YK_TARGET_TOKENS ? whole.labels : NULL;
    int status = wants_all ? yk_check_row(whole, config, config->head)
                           : yk_check_dataset_row(trainer, from, row);
    if (status)
        return yk_fail(status, "the batch, row %zu: %s", trainer->places.count, yoke_error_last());
    YK_TRY(yk_list_push(&trainer->places, (int32_t)place));
    return yk_dataset_push(trainer->step.pending,
                           wants_all ? whole : yk_trainer_row(trainer, from, row, key));
}

static int plan_pending(yoke_trainer *trainer)
{
    const yoke_model *model = trainer->model;
    yk_step *step = &trainer->step;
    yk_workload workload;
    YK_TRY(yk_settle_classes(trainer, NULL, false));
    YK_TRY(yk_survey_rows(trainer, step->pending, "the batch", true, &workload));
    YK_TRY(yk_plan(trainer, YK_TRAINING, workload.load));
    double sums[3] = {0};
    if (yk_is_last_stage(model->parallel)) {
        sums[0] = (double)step->pending->rows.count;
        sums[1] = workload.label_weight;
        for (size_t i = 0; i < step->pending->rows.count; i++)
            sums[2] += (double)yk_row_tokens(model->config, yk_dataset_at(step->pending, i));
    }
    YK_TRY(yk_sum_over_ranks(model->rank, "counting a step's labels", sums, YK_COUNT(sums)));
    step->is_own = false;
    step->pending_rows = (int64_t)sums[0];
    step->pending_labels = sums[1];
    step->pending_tokens = (int64_t)sums[2];
    return YOKE_OK;
}

int yk_take_rows(yoke_trainer *trainer, const yoke_dataset *data, const size_t *rows,
                 const int32_t *replicas, size_t count)
{
    yk_clear_pending(trainer);
    for (size_t i = 0; i < count; i++)
        if (replicas[i] == yoke_model_replica(trainer->model))
            YK_TRY(yk_add_pending(trainer, data, rows[i], trainer->step.rows + (int64_t)i, false));
    YK_TRY(plan_pending(trainer));
    trainer->step.has_pending = true;
    return YOKE_OK;
}

/* Rows that make a single pass stay on the tape, unless other ranks have a part in that pass. Any
 * others are run again going backward. */
int yk_forward_pending(yoke_trainer *trainer, bool may_record)
{
    const yoke_model *model = trainer->model;
    yk_step *step = &trainer->step;
    if (step->is_own && trainer->options->class_weights)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "--class_weights cannot apply to a loss that the caller weighs; remove it");
    bool may_keep = may_record && !yk_moves_in_lockstep(model->parallel, true) &&
                    model->parallel->strategy.stages == 1;
    yk_clear_forward_loss(trainer);
    for (yk_range left = all_pending(trainer); pack_pending(trainer, &left); may_keep = false) {
        step->is_recorded = may_keep && !left.count;
        yk_tape_mode pass = training_pass(trainer, step->is_recorded);
        pass.forward_loss = &trainer->totals->forward_loss;
        YK_TRY(yk_executor_forward(&trainer->executor, pass, NULL));
    }
    return yk_executor_join(model, NULL);
}

/* The replicas' rows count as one batch, in the order of the replicas. */
static int count_earlier_rows(const yoke_model *model, size_t own, size_t *earlier)
{
    const yk_group replicas = yk_replicas_of(model->parallel);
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
    yk_clear_pending(trainer);
    YK_TRY(count_earlier_rows(trainer->model, count, &earlier));
    for (size_t i = 0; i < count; i++)
        YK_TRY(yk_add_pending(trainer, data, rows ? rows[i] : i,
                              trainer->step.rows + (int64_t)(earlier + i), false));
    YK_TRY(plan_pending(trainer));
    if (loss) {
        YK_TRY(yk_forward_pending(trainer, true));
        YK_TRY(yk_read_forward_loss(trainer, trainer->step.pending_labels, loss));
    }
    trainer->step.has_pending = true;
    return YOKE_OK;
}

static int run_backward(yoke_trainer *trainer, double weight, bool ends_step)
{
    int status = yk_executor_backward(&trainer->executor, (float)(trainer->loss_scale * weight),
                                      &trainer->totals->step_loss, ends_step);
    trainer->step.flops += trainer->executor.flops;
    trainer->executor.flops = 0;
    return status;
}

int yk_backward_pending(yoke_trainer *trainer, double weight, bool ends_step)
{
    yk_executor *executor = &trainer->executor;
    yk_range left = trainer->step.is_recorded ? (yk_range){0} : all_pending(trainer);
    trainer->step.has_pending = false;
    executor->in_flight = trainer->step.is_recorded; /* a forward with no backward is forgotten */
    while (pack_pending(trainer, &left)) {
        YK_TRY(yk_executor_forward(executor, training_pass(trainer, true), NULL));
        if (yk_executor_is_full(executor))
            YK_TRY(run_backward(trainer, weight,
                                ends_step && !left.count && executor->in_flight == 1));
        if (trainer->in_loop && left.count)
            YK_TRY(yk_trainer_notify(trainer, YOKE_ON_SUBSTEP_END));
    }
    while (executor->in_flight)
        YK_TRY(run_backward(trainer, weight, ends_step && executor->in_flight == 1));
    return yk_executor_join(trainer->model, trainer->optimizer.grads);
}

int yk_check_backward(const yoke_trainer *trainer, bool is_weighted)
{
    const yk_step *step = &trainer->step;
    if (!step->has_pending || step->is_own != is_weighted)
        return yk_fail(YOKE_EINVALID, "call %s() before each backward",
                       is_weighted ? "yoke_trainer_run_forward" : "yoke_trainer_forward");
    if (step->is_summed)
        return yk_fail(YOKE_EINVALID, "the step's gradient has been clipped, so no more can join "
                                      "it; clip only after the step's last backward");
    if (step->is_weighted != is_weighted && (step->is_weighted || step->rows))
        return yk_fail(YOKE_EINVALID, "a step cannot have both kinds of backward");
    if (!is_weighted && trainer->in_loop && step->rows)
        return yk_fail(YOKE_EINVALID, "a feed may call yoke_trainer_backward() once in a step");
    return YOKE_OK;
}

int yoke_trainer_backward(yoke_trainer *trainer)
{
    yk_step *step = &trainer->step;
    YK_TRY(yk_check_backward(trainer, false));
    if (step->divisor == 0)
        step->divisor = step->pending_labels;
    /* Only the built-in loop knows that no more will follow. */
    YK_TRY(
        yk_backward_pending(trainer, step->divisor > 0 ? 1 / step->divisor : 1, trainer->in_loop));
    step->rows += step->pending_rows;
    step->labels += step->pending_labels;
    step->tokens += step->pending_tokens;
    return YOKE_OK;
}
