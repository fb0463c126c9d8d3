#include "train/trainer_progress.h"

#include "hub/checkpoints.h"
#include "hub/layout.h"
#include "train/progress.h"

/* 0 unless it is one of the first `steps`. */
static int64_t step_in(const json_t *object, const char *key, int64_t steps)
{
    const json_int_t step = json_integer_value(json_object_get(object, key));
    return step > 0 && step <= steps ? step : 0;
}

static bool is_evaluation(json_t *entry)
{
    const char *key;
    json_t *value;
    json_object_foreach (entry, key, value)
        if (yk_matches("eval_*", key))
            return true;
    return false;
}

/* Each logged loss is the mean of the steps since the one before. */
static void read_log(const json_t *log, int64_t steps, yk_progress *progress)
{
    int64_t logged = 0;
    for (size_t i = 0; i < json_array_size(log); i++) {
        json_t *entry = json_array_get(log, i), *loss = json_object_get(entry, "loss");
        const int64_t step = step_in(entry, "step", steps);
        if (is_evaluation(entry))
            progress->judged_step = step;
        if (!json_is_number(loss) || step <= logged)
            continue;
        progress->all_steps.sum += json_number_value(loss) * (double)(step - logged);
        progress->all_steps.count += step - logged;
        progress->mean_loss = progress->all_steps.sum / (double)progress->all_steps.count;
        logged = step;
    }
}

/* As in Trainer, the step alone gives the place in the data. */
static int take_place(const json_t *state, int64_t steps, const yk_schedule *schedule,
                      json_t *record)
{
    yk_progress progress = yk_progress_at_start();
    progress.epoch = (steps - 1) / schedule->steps_per_epoch;
    const int64_t steps_in_epoch = steps - progress.epoch * schedule->steps_per_epoch;
    progress.place = YK_MIN(steps_in_epoch * schedule->rows_per_step, schedule->rows_per_epoch);
    progress.epochs_done = (double)steps / (double)schedule->steps_per_epoch;
    progress.logged_step = steps;
    read_log(json_object_get(state, "log_history"), steps, &progress);
    return yk_progress_record(&progress, record);
}

static int64_t evaluations_without_gain(const json_t *state, int64_t steps)
{
    const json_t *saved =
        json_object_get(json_object_get(state, "stateful_callbacks"), "EarlyStoppingCallback");
    if (json_is_array(saved))
        saved = json_array_get(saved, json_array_size(saved) - 1);
    return step_in(json_object_get(saved, "attributes"), "early_stopping_patience_counter", steps);
}

/* Before version 4.50, only the best checkpoint's name has its step. */
static int take_best(const json_t *state, int64_t steps, json_t *progress)
{
    const json_t *metric = json_object_get(state, "best_metric");
    const char *path = json_string_value(json_object_get(state, "best_model_checkpoint"));
    const char *name = path && strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const int64_t checkpoint_step = name ? yk_number_in(name, YK_CHECKPOINT_PREFIX) : 0;
    int64_t step = step_in(state, "best_global_step", steps);
    if (!step)
        step = checkpoint_step ? checkpoint_step : steps;
    if (!json_is_number(metric))
        return YOKE_OK;
    json_t *best =
        json_pack("{sI sf sI sI}", "best_step", (json_int_t)step, "best_metric",
                  json_number_value(metric), "best_checkpoint_step", (json_int_t)checkpoint_step,
                  "evaluations_without_gain", (json_int_t)evaluations_without_gain(state, steps));
    return json_object_update_new(progress, best) == 0 ? YOKE_OK
                                                       : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yk_take_trainers_progress(const json_t *state, const yk_schedule *schedule, json_t *record)
{
    const int64_t steps = json_integer_value(json_object_get(state, "global_step"));
    YK_TRY(take_place(state, steps, schedule, record));
    return take_best(state, steps, json_object_get(record, "progress"));
}
