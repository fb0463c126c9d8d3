/* The log and the results, with Trainer's keys. */
#include "train/trainer.h"

#define OUT_OF_MEMORY yk_fail(YOKE_ENOMEM, "out of memory while keeping the log")

typedef struct {
    const char *key;
    double value;
    bool is_count;
} figure;

static json_t *object_of(const figure *figures, size_t count)
{
    json_auto_t *object = json_object();
    for (const figure *f = figures; f < figures + count; f++) {
        json_t *value = f->is_count ? json_integer((json_int_t)f->value) : yk_json_number(f->value);
        if (json_object_set_new(object, f->key, value) != 0)
            return NULL;
    }
    return json_incref(object);
}

/* `results`, if given, gets the figures without the step. */
static int add_entry(yoke_trainer *trainer, const figure *figures, size_t count, json_t **results)
{
    trainer->logs.count = 0;
    YK_TRY(yk_list_reserve(&trainer->logs, count + 1));
    trainer->state.logs = trainer->logs.items;
    for (size_t i = 0; i < count; i++)
        trainer->logs.items[i] = (yoke_metric){figures[i].key, figures[i].value};
    trainer->logs.items[count] = (yoke_metric){"epoch", trainer->state.epoch};
    trainer->state.log_count = count + (trainer->schedule.max_steps > 0);
    json_auto_t *object = object_of(figures, count);
    if (!object || (trainer->schedule.max_steps &&
                    json_object_set_new(object, "epoch", json_real(trainer->state.epoch)) != 0))
        return OUT_OF_MEMORY;
    json_auto_t *entry = yk_json_copy(object);
    if (json_object_set_new(entry, "step", json_integer(trainer->state.step)) != 0 ||
        json_array_append(trainer->log_history, entry) != 0)
        return OUT_OF_MEMORY;
    if (results) {
        json_decref(*results);
        *results = json_incref(object);
    }
    return YOKE_OK;
}

int yk_log_training(yoke_trainer *trainer)
{
    const yoke_trainer_state *state = &trainer->state;
    double speed, share;
    yk_throughput_read(trainer, &trainer->throughput.logged, &speed, &share);
    const figure figures[] = {{"loss", state->logged_loss, false},
                              {"grad_norm", state->grad_norm, false},
                              {"learning_rate", state->learning_rate, false},
                              {"tokens_per_second", speed, false},
                              {"device_utilization", state->utilization, false},
                              {"device_memory_bytes", (double)state->memory_in_use, true},
                              {"share_of_peak_flops", share, false}};
    return add_entry(trainer, figures, YK_COUNT(figures), NULL);
}

int yk_log_evaluation(yoke_trainer *trainer, double seconds)
{
    const yoke_trainer_state *state = &trainer->state;
    enum { OWN_FIGURES = 4 };
    figure figures[OWN_FIGURES + YK_MOST_METRICS] = {
        {"eval_loss", state->eval_loss, false},
        {"eval_samples", (double)state->eval_rows, true},
        {"eval_runtime", seconds, false},
        {"eval_samples_per_second", (double)state->eval_rows / seconds, false},
    };
    for (size_t i = 0; i < state->metric_count; i++)
        figures[OWN_FIGURES + i] = (figure){state->metrics[i].name, state->metrics[i].value, false};
    trainer->state.eval_step = state->step;
    YK_TRY(add_entry(trainer, figures, OWN_FIGURES + state->metric_count, &trainer->eval_results));
    if (trainer->class_results && json_object_update(trainer->eval_results, trainer->class_results))
        return OUT_OF_MEMORY;
    return YOKE_OK;
}

int yoke_trainer_log(yoke_trainer *trainer, const yoke_metric *figures, size_t count)
{
    YK_AUTO_FREE figure *kept = yk_alloc(count, sizeof *kept);
    if (!kept || (!trainer->own_names && !(trainer->own_names = json_object())))
        return OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *name = figures[i].name;
        if (json_object_set_new(trainer->own_names, name, json_null()) != 0)
            return yk_fail(YOKE_EINVALID, "the name of a figure must be UTF-8");
        kept[i] = (figure){json_object_iter_key(json_object_iter_at(trainer->own_names, name)),
                           figures[i].value, false};
    }
    YK_TRY(add_entry(trainer, kept, count, NULL));
    return yk_trainer_notify(trainer, YOKE_ON_OWN_LOG);
}

/* Trainer's estimate: six operations for each token and each weight outside the embeddings. */
static double total_flos(const yoke_trainer *trainer)
{
    const yk_params *params = &trainer->model->params;
    int64_t weights = 0;
    for (size_t i = 0; i < params->list.count; i++)
        if (params->list.items[i]->kind != YK_TABLE && params->list.items[i]->kind != YK_CONSTANT)
            weights += params->list.items[i]->rows * params->list.items[i]->cols;
    return 6 * (double)weights * (double)trainer->state.tokens;
}

int yk_log_summary(yoke_trainer *trainer, double seconds)
{
    const yoke_trainer_state *state = &trainer->state;
    const figure figures[] = {
        {"train_loss", state->train_loss, false},
        {"train_samples", (double)state->train_rows, true},
        {"num_input_tokens_seen", (double)state->tokens, true},
        {"total_flos", total_flos(trainer), false},
        {"train_device_bytes", (double)state->device_memory, true},
        {"train_runtime", seconds, false},
        {"train_samples_per_second", (double)state->rows / seconds, false},
        {"train_steps_per_second", (double)state->step / seconds, false},
        {"train_tokens_per_second", (double)state->tokens / state->step_seconds, false},
        {"data_seconds", state->spent.data, false},
        {"compute_seconds", state->spent.compute, false},
        {"communication_seconds", state->spent.communication, false},
        {"evaluation_seconds", state->spent.evaluation, false},
        {"saving_seconds", state->spent.saving, false},
    };
    return add_entry(trainer, figures, YK_COUNT(figures), &trainer->train_results);
}

static json_t *entries_from(const json_t *log, size_t first)
{
    json_auto_t *entries = json_array();
    for (size_t i = first; i < json_array_size(log); i++)
        if (json_array_append(entries, json_array_get(log, i)) != 0)
            return NULL;
    return json_incref(entries);
}

json_t *yk_state_as_json(const yoke_trainer *trainer, size_t first_entry)
{
    const yoke_trainer_state *state = &trainer->state;
    const yk_schedule *schedule = &trainer->schedule;
    const yoke_options *options = trainer->options;
    int64_t epochs = yk_ceil_div(state->max_steps, YK_MAX(schedule->steps_per_epoch, 1));
    int64_t batch = options->global_batch_size ? options->global_batch_size
                                               : options->per_device_train_batch_size;
    const figure figures[] = {
        {"epoch", state->epoch, false},
        {"global_step", (double)state->step, true},
        {"max_steps", (double)state->max_steps, true},
        {"num_train_epochs", (double)epochs, true},
        {"train_batch_size", (double)batch, true},
        {"logging_steps", (double)schedule->logging_steps, true},
        {"eval_steps", (double)schedule->eval_steps, true},
        {"save_steps", (double)schedule->save_steps, true},
        {"best_metric", state->best_metric, false},
        {"num_input_tokens_seen", (double)state->tokens, true},
        {"total_flos", total_flos(trainer), false},
    };
    json_auto_t *object = object_of(figures, YK_COUNT(figures));
    /* A path that is not UTF-8 has no spelling in JSON. */
    json_t *best_path = state->best_checkpoint ? json_string(state->best_checkpoint) : NULL;
    json_t *rest = json_pack("{s:o, s:o?, s:o?}", "log_history",
                             entries_from(trainer->log_history, first_entry), "best_global_step",
                             state->best_step ? json_integer(state->best_step) : NULL,
                             "best_model_checkpoint", best_path);
    return json_object_update_new(object, rest) == 0 ? json_incref(object) : NULL;
}

json_t *yk_current_evaluation(const yoke_trainer *trainer)
{
    return trainer->state.eval_step == trainer->state.step ? trainer->eval_results : NULL;
}

int yoke_trainer_get_log(const yoke_trainer *trainer, char **json)
{
    return yk_json_print(trainer->log_history, json);
}

int yoke_trainer_get_results(const yoke_trainer *trainer, char **json)
{
    json_auto_t *all =
        trainer->train_results ? yk_json_copy(trainer->train_results) : json_object();
    json_t *evaluation = yk_current_evaluation(trainer);
    bool failed = evaluation && json_object_update(all, evaluation) != 0;
    *json = failed ? NULL : yk_json_text(all, JSON_INDENT(2) | JSON_SORT_KEYS);
    return *json ? YOKE_OK : OUT_OF_MEMORY;
}
