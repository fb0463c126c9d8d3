/* The built-in loop, with Trainer's events and flags. */
#include <math.h>

#include "base/system.h"
#include "checkpoint/folder.h"
#include "train/run.h"

/* Passes over a step with no labels, whose loss is NaN. */
static double add_to_mean(yk_mean *m, double loss)
{
    if (isfinite(loss)) {
        m->sum += loss;
        m->count++;
    }
    return m->count ? m->sum / (double)m->count : NAN;
}

static bool ends_epoch(const yoke_trainer *trainer)
{
    return trainer->progress.place >= trainer->schedule.rows_per_epoch;
}

static int make_gradient(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    const yk_progress *progress = &trainer->progress;
    const yk_rank *rank = trainer->model->rank;
    if (trainer->feed) {
        yk_error_set("the feed stopped the run");
        int status = trainer->feed->run(trainer, progress->epoch,
                                        progress->place / trainer->schedule.rows_per_step,
                                        trainer->feed->user);
        return YK_MIN(status, YOKE_OK);
    }
    double started = yk_seconds(), earlier_waits = rank->seconds;
    const yk_draws draws = yk_order_draws(&r->order, progress->epoch, progress->place);
    YK_TRY(yk_take_rows(trainer, r->train, draws.rows, draws.replicas, draws.count));
    yk_dataset_rest(r->train);
    trainer->state.spent.data += yk_seconds() - started - (rank->seconds - earlier_waits);
    return yoke_trainer_backward(trainer);
}

static int run_step(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    yoke_trainer_state *state = &trainer->state;
    yk_progress *progress = &trainer->progress;
    const yk_schedule *schedule = &trainer->schedule;
    const yk_rank *rank = trainer->model->rank;
    double started = yk_seconds(), earlier_data = state->spent.data, earlier_waits = rank->seconds;
    YK_TRY(make_gradient(r));
    YK_TRY(yoke_trainer_step(trainer, yoke_trainer_learning_rate(trainer, schedule->max_steps)));

    progress->place = YK_MIN(progress->place + schedule->rows_per_step, schedule->rows_per_epoch);
    state->epoch = (double)(progress->epoch * schedule->steps_per_epoch +
                            yk_ceil_div(progress->place, schedule->rows_per_step)) /
                   (double)schedule->steps_per_epoch;
    state->train_loss = add_to_mean(&progress->all_steps, state->loss);
    add_to_mean(&progress->since_log, state->loss);
    double seconds = yk_seconds() - started;
    state->step_seconds += seconds;
    state->spent.communication += rank->seconds - earlier_waits;
    state->spent.compute +=
        seconds - (state->spent.data - earlier_data) - (rank->seconds - earlier_waits);
    yk_throughput_update(trainer);
    return YOKE_OK;
}

static void ask_after_step(yoke_trainer *trainer)
{
    const yoke_options *options = trainer->options;
    const yk_schedule *schedule = &trainer->schedule;
    yoke_trainer_control *control = &trainer->control;
    int64_t step = trainer->state.step;
    bool is_last = step >= schedule->max_steps;
    control->should_training_stop |= is_last || yk_best_is_out_of_patience(trainer);
    control->should_log |=
        (step == 1 && options->logging_first_step) ||
        (YK_CHOSEN(options, logging_strategy, "steps") && step % schedule->logging_steps == 0);
    control->should_evaluate |= YK_CHOSEN(options, eval_strategy, "steps") &&
                                (is_last || step % schedule->eval_steps == 0) &&
                                (double)step >= options->eval_delay;
    control->should_save |= YK_CHOSEN(options, save_strategy, "steps") &&
                            yk_saves_checkpoints(options) &&
                            (is_last || step % schedule->save_steps == 0);
}

static void ask_after_epoch(yoke_trainer *trainer)
{
    const yoke_options *options = trainer->options;
    yoke_trainer_control *control = &trainer->control;
    control->should_training_stop |=
        options->max_steps <= 0 &&
        (double)(trainer->progress.epoch + 1) >= options->num_train_epochs;
    control->should_log |= YK_CHOSEN(options, logging_strategy, "epoch");
    control->should_evaluate |=
        YK_CHOSEN(options, eval_strategy, "epoch") && trainer->state.epoch >= options->eval_delay;
    control->should_save |= YK_CHOSEN(options, save_strategy, "epoch");
}

/* What a callback or a signal asks of one rank, all do. */
static int agree_on_flags(yoke_trainer *trainer)
{
    yoke_trainer_control *c = &trainer->control;
    bool *flags[] = {&trainer->should_stop, &c->should_training_stop, &c->should_epoch_stop,
                     &c->should_save,       &c->should_evaluate,      &c->should_log,
                     &c->waits_for_saves};
    double values[YK_COUNT(flags)];
    for (size_t i = 0; i < YK_COUNT(flags); i++)
        values[i] = *flags[i];
    YK_TRY(yk_max_over_ranks(trainer->model->rank, "between steps", values, YK_COUNT(flags)));
    for (size_t i = 0; i < YK_COUNT(flags); i++)
        *flags[i] = values[i] > 0;
    return YOKE_OK;
}

static int notify_and_agree(yoke_trainer *trainer, yoke_event event)
{
    YK_TRY(yk_trainer_notify(trainer, event));
    return agree_on_flags(trainer);
}

static int log_steps(yoke_trainer *trainer)
{
    trainer->state.logged_loss = add_to_mean(&trainer->progress.since_log, NAN);
    trainer->progress.since_log = (yk_mean){0};
    trainer->progress.logged_step = trainer->state.step;
    YK_TRY(yk_log_training(trainer));
    return notify_and_agree(trainer, YOKE_ON_LOG);
}

static int run_evaluation(yk_run *r, double *judged)
{
    yoke_trainer *trainer = r->trainer;
    if (!trainer->evaluator) {
        if (!r->validation)
            return yk_fail(YOKE_EINVALID,
                           "a callback set should_evaluate, with no validation data");
        YK_TRY(yk_evaluate(trainer, r->validation, r->validation_workload, false));
        *judged = yk_best_metric(trainer);
        return YOKE_OK;
    }
    double started = yk_seconds(), earlier = trainer->state.spent.evaluation;
    yk_error_set("the evaluator stopped the run");
    int status = trainer->evaluator(trainer, judged, trainer->evaluator_user);
    trainer->state.spent.evaluation = earlier + yk_seconds() - started;
    if (status >= 0)
        trainer->state.eval_step = trainer->state.step;
    return status == YOKE_ESTOPPED && trainer->should_stop ? YOKE_OK : YK_MIN(status, YOKE_OK);
}

static int evaluate(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    double judged = NAN;
    YK_TRY(run_evaluation(r, &judged));
    YK_TRY(agree_on_flags(trainer));
    if (trainer->state.eval_step != trainer->state.step)
        return YOKE_OK; /* it was interrupted */
    trainer->progress.judged_step = trainer->state.step;
    return yk_best_judge(r, judged);
}

static bool is_over(const yoke_trainer *trainer)
{
    return trainer->should_stop || trainer->control.should_training_stop ||
           trainer->state.step >= trainer->schedule.max_steps;
}

/* Each is done at most once for a step, so a resumed run can simply ask for them again. */
static int act(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    yoke_trainer_control *control = &trainer->control;
    int64_t step = trainer->state.step;
    if (control->should_log && trainer->progress.logged_step < step)
        YK_TRY(log_steps(trainer));
    if (control->should_evaluate && trainer->progress.judged_step < step && !trainer->should_stop)
        YK_TRY(evaluate(r));
    bool saves = control->should_save && r->saved_step < step;
    control->should_log = control->should_evaluate = control->should_save = false;
    YK_TRY(saves ? yk_save_checkpoint(r, is_over(trainer)) : yk_saving_settle(r, false));
    return agree_on_flags(trainer);
}

/* A step that is not new is the one that the run resumes from. */
static int finish_step(yk_run *r, bool is_new)
{
    yoke_trainer *trainer = r->trainer;
    ask_after_step(trainer);
    if (is_new)
        YK_TRY(notify_and_agree(trainer, YOKE_ON_STEP_END));
    if (trainer->control.should_epoch_stop)
        trainer->progress.place = trainer->schedule.rows_per_epoch;
    trainer->control.should_epoch_stop = false;
    YK_TRY(act(r));
    if (!ends_epoch(trainer) && !trainer->control.should_training_stop)
        return YOKE_OK;
    ask_after_epoch(trainer);
    if (is_new)
        YK_TRY(notify_and_agree(trainer, YOKE_ON_EPOCH_END));
    return act(r);
}

static int run_steps(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    if (r->resumed_from)
        YK_TRY(finish_step(r, false));
    else if (trainer->options->eval_on_start)
        YK_TRY(run_evaluation(r, &(double){NAN}));
    YK_TRY(agree_on_flags(trainer));
    for (bool is_first = true; !is_over(trainer); is_first = false) {
        if (ends_epoch(trainer)) {
            trainer->progress.epoch++;
            trainer->progress.place = 0;
        }
        if (is_first || trainer->progress.place == 0)
            YK_TRY(yk_trainer_notify(trainer, YOKE_ON_EPOCH_BEGIN));
        YK_TRY(yk_trainer_notify(trainer, YOKE_ON_STEP_BEGIN));
        YK_TRY(run_step(r));
        YK_TRY(finish_step(r, true));
    }
    YK_TRY(act(r)); /* what a callback asked for at the last moment */
    YK_TRY(yk_saving_settle(r, true));
    return agree_on_flags(trainer);
}

static bool asks_for_trackers(const yoke_options *options)
{
    json_auto_t *names = NULL;
    yk_option_items("report_to", options->report_to, &names);
    return json_array_size(names) > 0 &&
           strcmp(json_string_value(json_array_get(names, 0)), "none") != 0;
}

static int prepare(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    double started = yk_seconds();
    if (asks_for_trackers(trainer->options) && !trainer->has_trackers)
        return yk_fail(YOKE_EINVALID, "report_to needs yoke_trainer_add_trackers() to be called");
    YK_TRY(yk_run_survey(r));
    double reading = yk_seconds() - started + (r->train ? r->train->seconds : 0);
    if (yk_saves_checkpoints(trainer->options) || YK_GIVEN(trainer->options, output_dir))
        YK_TRY(yk_claim_output_dir(r));
    YK_TRY(yk_resume_find(r));
    YK_TRY(yk_run_schedule(r));
    YK_TRY(yk_record_settings(trainer, r->train, r->validation));
    YK_TRY(yk_agree(trainer->model->rank, "comparing settings", json_incref(trainer->settings)));
    YK_TRY(yk_resume_check(r));
    YK_TRY(yk_run_plan(r));
    YK_TRY(yk_resume_load(r));
    if (r->lock.path)
        YK_TRY(yk_check_disk_space(r));
    /* Left there, they would be resumed in place of what this run goes on to save. */
    if (r->lock.path && !r->replaces_checkpoints)
        YK_TRY(yk_set_later_checkpoints_aside(trainer->options->output_dir, trainer->state.step));
    trainer->state.spent.data += reading + (r->validation ? r->validation->seconds : 0);
    YK_TRY(yk_throughput_start(trainer));
    r->started = yk_seconds() - trainer->progress.seconds;
    return YOKE_OK;
}

static int run(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    if (!trainer->has_started)
        YK_TRY(yk_trainer_notify(trainer, YOKE_ON_INIT_END));
    trainer->has_started = true;
    YK_TRY(prepare(r));
    YK_TRY(notify_and_agree(trainer, YOKE_ON_TRAIN_BEGIN));
    YK_TRY(run_steps(r));
    trainer->state.interrupted = trainer->should_stop;
    trainer->state.stopped_early =
        yk_best_is_out_of_patience(trainer) && trainer->state.step < trainer->schedule.max_steps;
    if (!trainer->state.interrupted)
        YK_TRY(yk_best_finish(r));
    trainer->progress.seconds = yk_seconds() - r->started;
    YK_TRY(yk_log_summary(trainer, trainer->progress.seconds));
    YK_TRY(yk_trainer_notify(trainer, YOKE_ON_TRAIN_END));
    /* Left there, another run's checkpoints would be resumed in place of this one's result. */
    if (!r->replaces_checkpoints || trainer->state.interrupted)
        return YOKE_OK;
    return yk_prune_checkpoints(trainer->options->output_dir, 0, (const int64_t[]){0, 0},
                                &r->spared);
}

static int train_on(yoke_trainer *trainer, const yoke_dataset *train, const yoke_feed *feed,
                    const yoke_dataset *validation)
{
    if (trainer->state.step > 0 || trainer->step.rows > 0 || trainer->in_loop)
        return yk_fail(YOKE_EINVALID, "this trainer has trained already; make a new one");
    yk_run r = {.trainer = trainer, .train = train, .validation = validation};
    trainer->in_loop = true;
    trainer->feed = feed;
    int status = run(&r);
    trainer->in_loop = trainer->should_stop = false;
    trainer->feed = NULL;
    trainer->control = (yoke_trainer_control){0};
    yk_run_release(&r);
    return status;
}

int yoke_trainer_train(yoke_trainer *trainer, const yoke_dataset *train,
                       const yoke_dataset *validation)
{
    return train_on(trainer, train, NULL, validation);
}

int yoke_trainer_train_fed(yoke_trainer *trainer, const yoke_feed *feed,
                           const yoke_dataset *validation)
{
    if (feed->rows < 0 || feed->steps_per_epoch < 0 || !(feed->rows || feed->steps_per_epoch))
        return yk_fail(YOKE_EINVALID, "the training data is empty; give it some rows");
    return train_on(trainer, NULL, feed, validation);
}
