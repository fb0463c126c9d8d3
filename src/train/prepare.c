/* What the built-in loop works out before its first step. */
#include <time.h>
#include <unistd.h>

#include "base/counter_random.h"
#include "base/log.h"
#include "base/meter.h"
#include "base/system.h"
#include "train/run.h"

/* A later step that is larger than any of these takes one more pass. */
enum { STEPS_LOOKED_AT = 2000, ROWS_LOOKED_AT = 1 << 16 };

void yk_name_run(yoke_trainer *trainer)
{
    double now = yk_calendar_seconds();
    time_t whole = (time_t)now;
    struct tm local;
    size_t used = strftime(trainer->run_id, sizeof trainer->run_id, "%Y-%m-%d_%H-%M-%S",
                           localtime_r(&whole, &local));
    snprintf(trainer->run_id + used, sizeof trainer->run_id - used, "_%08x",
             (unsigned)yk_random_fold((uint64_t)(now * 1e6), (uint64_t)getpid()));
}

int yk_run_survey(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    yoke_trainer_state *state = &trainer->state;
    yk_rank *rank = trainer->model->rank;
    if (!trainer->options->do_train)
        return yk_fail(YOKE_EINVALID, "--do_train is false; to score a model, use yoke eval");
    if (!r->validation && !trainer->evaluator && yk_evaluates_during_training(trainer->options))
        return yk_fail(YOKE_EINVALID, "--eval_strategy and --eval_on_start need validation data");
    YK_TRY(yk_agree_on_dataset(rank, "the training data", r->train));
    YK_TRY(yk_agree_on_dataset(rank, "the validation data", r->validation));
    if (r->train)
        YK_TRY(yk_survey_dataset(trainer, r->train, true, &r->workload));
    if (r->validation) {
        YK_TRY(yk_check_evaluation(trainer));
        YK_TRY(yk_survey_dataset(trainer, r->validation, false, &r->validation_workload));
    }
    YK_TRY(yk_best_check(trainer));
    yk_name_run(trainer);
    state->train_rows = r->train ? (int64_t)r->train->rows.count : trainer->feed->rows;
    state->is_fed = !r->train;
    state->cut_rows = r->workload.cut_rows;
    state->unlabelled_rows = r->workload.unlabelled_rows;
    if (r->train && r->train->task)
        state->task = r->train->task;
    return yk_broadcast(rank, yk_everyone(rank), "naming the run", 0, trainer->run_id,
                        sizeof trainer->run_id);
}

int yk_run_schedule(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    const yk_schedule *schedule = &trainer->schedule;
    YK_TRY(yk_schedule_for(&trainer->schedule, trainer->options, trainer->batch_ranks,
                           (size_t)trainer->state.train_rows,
                           trainer->feed ? trainer->feed->steps_per_epoch : 0));
    trainer->state.max_steps = schedule->max_steps;
    trainer->state.rows_per_step = schedule->rows_per_step;
    trainer->state.steps_per_epoch = schedule->steps_per_epoch;
    return r->train ? yk_order_open(&r->order, trainer->options, r->train, trainer->model->config,
                                    yk_schedule_epoch(schedule),
                                    yoke_model_replica_count(trainer->model))
                    : YOKE_OK;
}

static yk_batch_size largest_step(yk_run *r)
{
    const yoke_trainer *trainer = r->trainer;
    int64_t steps = YK_MIN(trainer->schedule.max_steps, STEPS_LOOKED_AT);
    int64_t wanted = yk_wanted_micro_batch_tokens(trainer->model, trainer->options);
    yk_batch_size largest = r->workload.load;
    largest.tokens = largest.decoder_tokens = 1;
    size_t seen = 0;
    for (int64_t step = 0; step < steps && seen < ROWS_LOOKED_AT && largest.tokens < wanted;
         step++) {
        const yk_draws draws = yk_order_step(&r->order, step);
        yk_batch_size load = {0};
        for (size_t i = 0; i < draws.count; i++, seen++)
            if (draws.replicas[i] == yoke_model_replica(trainer->model))
                yk_batch_size_add(&load, yk_training_size(trainer, r->train, draws.rows[i]));
        largest.tokens = YK_MAX(largest.tokens, load.tokens);
        largest.decoder_tokens = YK_MAX(largest.decoder_tokens, load.decoder_tokens);
    }
    /* Of several passes, some have more than their share of the decoder's tokens. */
    if (largest.tokens >= wanted)
        largest.decoder_tokens =
            (int64_t)(1.25 * (double)largest.tokens * (double)r->workload.load.decoder_tokens /
                      (double)r->workload.load.tokens);
    largest.longest = YK_MAX(largest.longest, r->validation_workload.load.longest);
    largest.decoder_longest =
        YK_MAX(largest.decoder_longest, r->validation_workload.load.decoder_longest);
    return largest;
}

static void note_peak(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    const yk_device *device = trainer->model->device;
    trainer->state.peak_memory = trainer->state.device_memory;
    if (!device->is_host)
        return;
    trainer->state.peak_memory += device->reserved + r->copy_size;
    size_t spare = yk_spare_memory() + yk_private_memory();
    if (trainer->state.peak_memory - r->copy_size > spare + device->reserved)
        yk_log_warning("the run needs %s, and other programs leave %s; close some, or give "
                       "--max_memory",
                       yk_show_bytes((double)(trainer->state.peak_memory - r->copy_size)).text,
                       yk_show_bytes((double)spare).text);
}

static int plan_passes(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    const yk_batch_size all = r->workload.load;
    yk_micro_batch_request request = {.work = largest_step(r)};
    yk_micro_batching earlier;
    if (!yk_has_labels(trainer->model->config->head))
        request.target_share =
            r->workload.usual_targets / (double)(all.tokens + all.decoder_tokens);
    bool has_earlier = yk_record_micro_batching(trainer, r->resumed_record, &earlier);
    YK_TRY(yk_on_all_stages(trainer->model->parallel, &has_earlier));
    request.earlier = has_earlier ? &earlier : NULL;
    YK_TRY(yk_plan_training(trainer, request));
    if (r->resumed_record &&
        (!request.earlier || earlier.tokens != trainer->executor.passes.tokens))
        yk_log_info(
            "the devices or their memory are not as before, so results may differ in rounding");

    int64_t rows = YK_MIN(trainer->schedule.rows_per_step, trainer->state.train_rows);
    size_t values = (size_t)(3 * rows * (all.longest + all.decoder_longest + 1));
    return yk_dataset_reserve(trainer->step.pending, (size_t)rows,
                              YK_MIN(values, 2 * r->train->values.count));
}

int yk_run_plan(yk_run *r)
{
    if (r->train)
        YK_TRY(plan_passes(r));
    else
        YK_TRY(yk_plan_training(r->trainer, (yk_micro_batch_request){0}));
    r->copy_size = yk_is_rank_0(r) ? yk_saving_copy_size(r) : 0;
    note_peak(r);
    return YOKE_OK;
}

void yk_run_release(yk_run *r)
{
    yk_saving_abandon(r);
    yk_unlock(&r->lock);
    yk_order_close(&r->order);
    json_decref(r->resumed_record);
    free(r->resumed_from);
    free(r->spared.items);
}
