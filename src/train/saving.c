/* Gathers the parts' state into the JSON files of a checkpoint or a result, and back. checkpoint/
 * writes the files. */
#include "yoke/saving.h"
#include "base/file.h"
#include "base/system.h"
#include "checkpoint/manifest.h"
#include "checkpoint/outcome.h"
#include "checkpoint/state_folder.h"
#include "train/tracking.h"
#include "train/trainer.h"

static int fill_record(const yoke_trainer *trainer, json_t *record)
{
    YK_TRY(yk_json_put(record, "format_version", json_integer(YK_CHECKPOINT_VERSION)));
    YK_TRY(yk_stepper_record(trainer->stepper, record));
    YK_TRY(yk_evaluator_record(trainer->evaluator, record));
    YK_TRY(yk_history_record(trainer->history, record));
    YK_TRY(yk_best_record(trainer->best, record));
    YK_TRY(yk_throughput_record(trainer->throughput, record));
    YK_TRY(yk_progress_record(&trainer->progress, record));
    return yk_run_record(&trainer->run, trainer->options, record);
}

json_t *yk_trainer_record(const yoke_trainer *trainer)
{
    json_auto_t *record = json_object();
    return fill_record(trainer, record) ? NULL : json_incref(record);
}

int yk_trainer_restore(yoke_trainer *trainer, const json_t *record)
{
    YK_TRY(yk_evaluator_restore(trainer->evaluator, record));
    YK_TRY(yk_history_restore(trainer->history, record));
    YK_TRY(yk_best_restore(trainer->best, record));
    YK_TRY(yk_throughput_restore(trainer->throughput, record));
    YK_TRY(yk_progress_restore(&trainer->progress, record));
    return yk_run_restore(&trainer->run, record);
}

static int refuse_in_loop(const yoke_trainer *trainer)
{
    return trainer->loop ? yk_fail(YOKE_EINVALID, "the built-in loop has checkpoints of its own")
                         : YOKE_OK;
}

int yoke_trainer_save_state(yoke_trainer *trainer, const char *folder)
{
    YK_TRY(refuse_in_loop(trainer));
    if (!*trainer->run.id)
        yk_new_run_id(trainer->run.id);
    json_auto_t *record = yk_trainer_record(trainer);
    return record ? yk_state_folder_save(trainer->model, trainer->stepper, record, folder)
                  : YOKE_ENOMEM;
}

int yoke_trainer_load_state(yoke_trainer *trainer, const char *folder)
{
    json_auto_t *record = NULL;
    if (!yk_is_folder(folder))
        return yk_fail(YOKE_ENOTFOUND, "there is no folder %s", folder);
    YK_TRY(refuse_in_loop(trainer));
    int status = yk_state_folder_load(trainer->stepper, folder,
                                      yk_saver_parameter_groups(trainer->saver), &record);
    if (!status && record)
        status = yk_trainer_restore(trainer, record);
    if (status)
        status = yk_fail(status, "cannot load %s: %s", folder, yoke_error_last());
    return yk_trainer_report(trainer, status);
}

void yoke_trainer_keep_earlier_runs(yoke_trainer *trainer)
{
    yk_saver_keep_earlier_runs(trainer->saver);
}

int yoke_trainer_add_source(yoke_trainer *trainer, const char *folder)
{
    return yk_saver_add_source(trainer->saver, folder);
}

int yoke_trainer_attach_file(yoke_trainer *trainer, const char *name, const void *data, size_t size)
{
    return yk_saver_attach(trainer->saver, name, data, size);
}

int yoke_trainer_set_parameter_groups(yoke_trainer *trainer, const char *json)
{
    return yk_saver_set_parameter_groups(trainer->saver, json);
}

static json_t *trainer_state(const yoke_trainer *trainer)
{
    return yk_history_as_trainer_state(trainer->history, &trainer->run.schedule);
}

/* Each file's contents go under its name. */
static int list_result_files(const yoke_trainer *trainer, json_t *files)
{
    json_t *training = yk_history_training_results(trainer->history);
    json_t *evaluation = yk_history_evaluation_results(trainer->history);
    if (evaluation)
        YK_TRY(yk_json_put(files, "eval_results.json", json_incref(evaluation)));
    if (yk_steps_done(trainer) == 0)
        return YOKE_OK;
    YK_TRY(yk_json_put(files, "trainer_state.json", trainer_state(trainer)));
    if (trainer->run.settings)
        YK_TRY(yk_json_put(files, YK_RUN_RECORD, yk_trainer_record(trainer)));
    return training ? yk_json_put(files, "train_results.json", json_incref(training)) : YOKE_OK;
}

int yoke_trainer_save_results(const yoke_trainer *trainer, const char *folder)
{
    if (!yk_trainer_is_rank_0(trainer))
        return YOKE_OK;
    json_auto_t *files = json_object();
    YK_TRY(list_result_files(trainer, files));
    return yk_save_results(files, folder, trainer->options);
}

int yoke_trainer_save_model(yoke_trainer *trainer, const char *folder)
{
    const double started = yk_seconds();
    json_auto_t *files = json_object();
    const yk_final_save outcome = {
        .model = trainer->model, .tokenizer = trainer->given.tokenizer, .files = files};
    if (yk_trainer_is_rank_0(trainer))
        YK_TRY(list_result_files(trainer, files));
    YK_TRY(yk_save_outcome(&outcome, folder, trainer->options));
    yk_throughput_add(trainer->throughput, YK_SAVING_TIME, yk_seconds() - started);
    return yk_trainer_report(trainer, YOKE_OK);
}

int yoke_trainer_get_trainer_state(const yoke_trainer *trainer, char **json)
{
    json_auto_t *state = trainer_state(trainer);
    return yk_json_print(state, json);
}

int yoke_trainer_get_results(const yoke_trainer *trainer, char **json)
{
    json_t *training = yk_history_training_results(trainer->history);
    json_t *evaluation = yk_history_evaluation_results(trainer->history);
    json_auto_t *all = training ? yk_json_copy(training) : json_object();
    bool failed = evaluation && json_object_update(all, evaluation) != 0;
    *json = failed ? NULL : yk_json_text(all, JSON_INDENT(2) | JSON_SORT_KEYS);
    return *json ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}
