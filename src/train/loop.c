/* The built-in loop. */
#include <math.h>

#include "base/system.h"
#include "data/shuffle.h"
#include "train/trainer.h"

typedef struct {
    double sum;
    int64_t count;
} mean;

typedef struct {
    yoke_trainer *trainer;
    const yoke_dataset *train, *validation;
    yk_workload validation_workload;
    size_t *order; /* of this epoch's rows */
    mean all_steps, since_log;
} run;

/* Passes over a step with no labels, whose loss is NaN. */
static double add_to_mean(mean *m, double loss)
{
    if (isfinite(loss)) {
        m->sum += loss;
        m->count++;
    }
    return m->count ? m->sum / (double)m->count : NAN;
}

static int check_request(const run *r)
{
    const yoke_options *options = r->trainer->options;
    if (r->trainer->state.step > 0 || r->trainer->step.rows > 0 || r->trainer->in_loop)
        return yk_fail(YOKE_EINVALID, "this trainer has trained already; make a new one");
    if (!options->do_train)
        return yk_fail(YOKE_EINVALID, "--do_train is false; to score a model, use yoke eval");
    if (!r->validation && yk_evaluates_during_training(options))
        return yk_fail(YOKE_EINVALID, "--eval_strategy and --eval_on_start need validation data");
    return YOKE_OK;
}

/* A decoder gets room for twice its usual share of the tokens; a pass that needs more ends early.
 */
static yk_load largest_step(yk_load all, int64_t rows)
{
    yk_load step = all;
    step.tokens = YK_MIN(all.tokens, rows * all.longest);
    double share = 2 * (double)step.tokens / (double)all.tokens;
    step.decoder_tokens =
        YK_MIN((int64_t)(share * (double)all.decoder_tokens), rows * all.decoder_longest);
    return step;
}

/* Everything that can be known to fail does so here, before the first step. */
static int prepare(run *r)
{
    yoke_trainer *trainer = r->trainer;
    yk_workload workload;
    size_t rows = r->train->rows.count;
    YK_TRY(yk_survey_dataset(trainer, r->train, true, &workload));
    if (r->validation) {
        YK_TRY(yk_check_evaluation(trainer));
        YK_TRY(yk_survey_dataset(trainer, r->validation, false, &r->validation_workload));
    }
    yk_schedule schedule = yk_schedule_for(trainer->options, rows);
    int64_t step_rows = YK_MIN(schedule.rows_per_step, (int64_t)rows);
    yk_load work = largest_step(workload.load, step_rows);
    int64_t step_values = 3 * (work.tokens + work.decoder_tokens + step_rows);
    work.longest = YK_MAX(work.longest, r->validation_workload.load.longest);
    work.decoder_longest =
        YK_MAX(work.decoder_longest, r->validation_workload.load.decoder_longest);
    YK_TRY(yk_plan(trainer, YK_TRAINING, work));
    YK_TRY(yk_list_reserve(&trainer->step.pending->rows, step_rows));
    YK_TRY(yk_list_reserve(&trainer->step.pending->values,
                           YK_MIN((size_t)step_values, 2 * r->train->values.count)));
    if (!(r->order = yk_alloc(rows, sizeof *r->order)))
        return YOKE_ENOMEM;
    trainer->schedule = schedule;
    trainer->state.max_steps = schedule.max_steps;
    trainer->state.rows_per_step = schedule.rows_per_step;
    trainer->state.train_rows = (int64_t)rows;
    trainer->state.cut_rows = workload.cut_rows;
    trainer->state.unlabelled_rows = workload.unlabelled_rows;
    if (r->train->task)
        trainer->state.task = r->train->task;
    return YOKE_OK;
}

static void order_epoch(run *r, int64_t epoch)
{
    const yoke_options *options = r->trainer->options;
    size_t rows = r->train->rows.count;
    for (size_t i = 0; i < rows; i++)
        r->order[i] = i;
    int64_t seed = YK_GIVEN(options, data_seed) ? options->data_seed : options->seed;
    if (YK_CHOSEN(options, train_sampling_strategy, "random"))
        yk_shuffle(r->order, rows, (uint32_t)(seed + epoch));
}

static int run_step(run *r)
{
    yoke_trainer *trainer = r->trainer;
    yoke_trainer_state *state = &trainer->state;
    const yk_schedule *schedule = &trainer->schedule;
    double started = yk_seconds();
    int64_t first = state->step % schedule->steps_per_epoch * schedule->rows_per_step;
    if (first == 0)
        order_epoch(r, state->step / schedule->steps_per_epoch);
    size_t count = (size_t)YK_MIN(schedule->rows_per_step, state->train_rows - first);

    YK_TRY(yoke_trainer_forward(trainer, r->train, r->order + first, count, NULL));
    YK_TRY(yoke_trainer_backward(trainer));
    YK_TRY(yoke_trainer_step(trainer, yoke_trainer_learning_rate(trainer, schedule->max_steps)));

    state->epoch = (double)state->step / (double)schedule->steps_per_epoch;
    state->train_loss = add_to_mean(&r->all_steps, state->loss);
    state->step_seconds += yk_seconds() - started;
    return yk_trainer_notify(trainer, YOKE_ON_STEP_END);
}

static int log_and_evaluate(run *r)
{
    yoke_trainer *trainer = r->trainer;
    const yoke_options *options = trainer->options;
    const yk_schedule *schedule = &trainer->schedule;
    int64_t step = trainer->state.step;
    bool is_last = step == schedule->max_steps;
    bool ends_epoch = is_last || step % schedule->steps_per_epoch == 0;

    double recent_loss = add_to_mean(&r->since_log, trainer->state.loss);
    if ((step == 1 && options->logging_first_step) ||
        (YK_CHOSEN(options, logging_strategy, "steps") && step % schedule->logging_steps == 0) ||
        (YK_CHOSEN(options, logging_strategy, "epoch") && ends_epoch)) {
        trainer->state.logged_loss = recent_loss;
        r->since_log = (mean){0};
        YK_TRY(yk_log_training(trainer));
        YK_TRY(yk_trainer_notify(trainer, YOKE_ON_LOG));
    }
    if (trainer->should_stop)
        return YOKE_OK;
    if ((YK_CHOSEN(options, eval_strategy, "steps") &&
         (is_last || step % schedule->eval_steps == 0)) ||
        (YK_CHOSEN(options, eval_strategy, "epoch") && ends_epoch))
        return yk_evaluate(trainer, r->validation, r->validation_workload, false);
    return YOKE_OK;
}

static int run_steps(run *r)
{
    yoke_trainer *trainer = r->trainer;
    double started = yk_seconds();
    YK_TRY(yk_trainer_notify(trainer, YOKE_ON_TRAIN_BEGIN));
    if (trainer->options->eval_on_start)
        YK_TRY(yk_evaluate(trainer, r->validation, r->validation_workload, false));
    while (trainer->state.step < trainer->schedule.max_steps && !trainer->should_stop) {
        YK_TRY(run_step(r));
        YK_TRY(log_and_evaluate(r));
    }
    YK_TRY(yk_log_summary(trainer, yk_seconds() - started));
    return yk_trainer_notify(trainer, YOKE_ON_TRAIN_END);
}

int yoke_trainer_train(yoke_trainer *trainer, const yoke_dataset *train,
                       const yoke_dataset *validation)
{
    run r = {.trainer = trainer, .train = train, .validation = validation};
    YK_TRY(check_request(&r));
    trainer->in_loop = true;
    int status = prepare(&r);
    if (!status)
        status = run_steps(&r);
    trainer->in_loop = trainer->should_stop = false;
    free(r.order);
    return status;
}
