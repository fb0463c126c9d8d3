#include "checkpoint/resume.h"

#include "base/file.h"
#include "base/log.h"
#include "base/printable.h"
#include "checkpoint/folder.h"
#include "checkpoint/log_file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/settings.h"
#include "checkpoint/trainer_checkpoint.h"
#include "hub/layout.h"
#include "optim/torch_optimizer.h"
#include "weights/restore.h"
#include "weights/torch_restore.h"

#define START_ANEW "add --overwrite_output_dir to start anew, or choose another --output_dir"

static int read_in(const char *folder, const char *name, json_t **object)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    return path ? yk_json_read(path, object) : YOKE_ENOMEM;
}

int yk_checkpoint_check(const char *path)
{
    const yk_author author = yk_author_of(path);
    if (author == YK_BY_NEITHER && !yk_folder_has(path, "trainer_state.json"))
        return yk_fail(YOKE_EINVALID, "it has no " YK_MANIFEST ", nor a trainer_state.json");
    return author == YK_BY_TRAINER ? yk_trainer_checkpoint_check(path) : yk_manifest_check(path);
}

int yk_checkpoint_load_weights(yoke_model *model, const char *path)
{
    return yk_author_of(path) == YK_BY_TRAINER ? yk_model_restore_torch(model, path, false)
                                               : yk_model_restore(model, path);
}

/* The run that wrote a checkpoint, and when. Trainer's runs have no id. */
typedef struct {
    char run[YOKE_RUN_ID_SIZE];
    double time;
} origin;

static int read_origin(const char *checkpoint, origin *found)
{
    json_auto_t *record = NULL;
    *found = (origin){.time = yk_time_of(checkpoint, "trainer_state.json")};
    if (yk_author_of(checkpoint) == YK_BY_YOKE &&
        read_in(checkpoint, YK_RUN_RECORD, &record) == YOKE_ENOMEM)
        return YOKE_ENOMEM;
    const char *id = json_string_value(json_object_get(record, "run_id"));
    snprintf(found->run, sizeof found->run, "%s", id ? id : "");
    return YOKE_OK;
}

/* A run leaves in place the checkpoint that it starts from, and under --overwrite_output_dir all of
 * Trainer's. Their steps may be higher than those that it has saved since. */
static int is_left_behind(const yk_names *candidates, size_t index, bool *is_older)
{
    origin own, other;
    *is_older = false;
    YK_TRY(read_origin(candidates->items[index], &own));
    if (!*own.run && yk_author_of(candidates->items[index]) != YK_BY_TRAINER)
        return YOKE_OK; /* it is damaged */
    for (size_t i = index + 1; i < candidates->count && !*is_older; i++) {
        YK_TRY(read_origin(candidates->items[i], &other));
        if (!strcmp(other.run, own.run) && *own.run)
            break;
        /* An id starts with its run's date, which unlike a file's survives copying. */
        const bool began_later = strncmp(other.run, own.run, strlen("2000-01-01_00-00-00")) >= 0;
        *is_older = *other.run && began_later && other.time > own.time;
    }
    return YOKE_OK;
}

static int keep_path(yk_resume *resume, const char *path)
{
    resume->path = yk_format("%s", path);
    return resume->path ? YOKE_OK : YOKE_ENOMEM;
}

static int choose_newest(yk_resume *resume, const yk_names *candidates, const char *folder)
{
    for (size_t i = 0; i < candidates->count; i++) {
        const char *path = candidates->items[i];
        bool is_older;
        YK_TRY(is_left_behind(candidates, i, &is_older));
        if (is_older) {
            yk_log_warning("passing over %s, since another run has saved here after it", path);
            continue;
        }
        int status = yk_checkpoint_check(path);
        if (!status)
            return keep_path(resume, path);
        if (status == YOKE_EUNSUPPORTED || status == YOKE_ENOMEM)
            return yk_fail(status, "cannot resume from %s: %s", path, yoke_error_last());
        yk_log_warning("passing over %s, which is damaged or not a checkpoint: %s", path,
                       yoke_error_last());
    }
    return yk_fail(YOKE_EINVALID, "%s has no whole checkpoint to resume from; " START_ANEW, folder);
}

static int choose_named(yk_resume *resume, const char *path)
{
    if (!yk_is_folder(path))
        return yk_fail(YOKE_ENOTFOUND, "--resume_from_checkpoint: there is no folder %s", path);
    int status = yk_checkpoint_check(path);
    if (status == YOKE_EUNSUPPORTED && yk_author_of(path) == YK_BY_TRAINER)
        return yk_fail(status, "cannot resume from %s: %s", path, yoke_error_last());
    if (status)
        return yk_fail(status,
                       "cannot resume from %s: %s; name another, or give it as "
                       "--model_name_or_path to start from its weights",
                       path, yoke_error_last());
    return keep_path(resume, path);
}

static int choose(yk_resume *resume, const yoke_options *options)
{
    const yk_resume_mode mode = yk_resume_mode_of(options);
    YK_AUTO_NAMES(candidates);
    YK_TRY(yk_resume_candidates(options, &candidates));
    if (candidates.count)
        return mode == YK_RESUME_PATH ? choose_named(resume, candidates.items[0])
                                      : choose_newest(resume, &candidates, options->output_dir);
    if (mode != YK_RESUME_NEWEST)
        return YOKE_OK;
    return yk_fail(YOKE_ENOTFOUND,
                   "%s has no checkpoint to resume from; remove --resume_from_checkpoint, or give "
                   "it a path",
                   options->output_dir);
}

int yk_resume_find(yk_resume *resume, yk_rank *rank, const yoke_options *options)
{
    if (rank->index == 0)
        YK_TRY(choose(resume, options));
    YK_TRY(yk_wait_for_all(rank, "waiting for the checkpoint to be checked"));
    YK_TRY(yk_broadcast_text(rank, "resuming", &resume->path));
    if (!resume->path)
        return YOKE_OK;
    if (!yk_is_folder(resume->path))
        return yk_fail(
            YOKE_ENOTFOUND,
            "rank %d cannot see %s; share that folder between the hosts, or copy it to each",
            rank->index, resume->path);
    if (yk_author_of(resume->path) != YK_BY_TRAINER) {
        YK_TRY(read_in(resume->path, YK_RUN_RECORD, &resume->record));
        return yk_add_later_settings(json_object_get(resume->record, "settings"));
    }
    YK_TRY(yk_trainer_state_read(resume->path, &resume->trainers_state));
    return yk_trainer_checkpoint_record(resume->path, resume->trainers_state, &resume->record);
}

void yk_resume_release(yk_resume *resume)
{
    free(resume->path);
    json_decref(resume->record);
    json_decref(resume->trainers_state);
    *resume = (yk_resume){0};
}

static yk_printable_text show(const json_t *value)
{
    YK_AUTO_FREE char *text = yk_json_text(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    return yk_printable(json_is_null(value) || !text ? "not given" : text);
}

static void describe_change(FILE *out, const char *key, const json_t *before, const json_t *now)
{
    static const struct {
        const char *key, *name;
        bool has_values;
    } derived[] = {
        {"model", "the model or its config", false},
        {"train_data", "the training data, or how it is cut into rows,", false},
        {"validation_data", "the validation data that picks the best model", false},
        {"quantization", "the quantization", true},
        {"labels", "the list of classes", true},
        {"rows_per_step", "the batch size of a step", true},
        {"max_steps", "the number of steps (--max_steps or --num_train_epochs)", true},
    };
    size_t i = 0;
    while (i < YK_COUNT(derived) && strcmp(key, derived[i].key) != 0)
        i++;
    bool is_option = i == YK_COUNT(derived);
    fprintf(out, "%s%s%s", ftell(out) ? "; " : "", is_option ? "--" : "",
            is_option ? key : derived[i].name);
    if (is_option || derived[i].has_values)
        fprintf(out, " was %s and is %s", show(before).text, show(now).text);
    else
        fprintf(out, " has changed");
}

const json_t *yk_resumed_setting(const yk_resume *resume, const char *key)
{
    return json_object_get(json_object_get(resume->record, "settings"), key);
}

/* A setting that an earlier release did not record counts as unchanged. */
bool yk_setting_has_changed(const yk_resume *resume, const json_t *settings, const char *key)
{
    const json_t *before = yk_resumed_setting(resume, key);
    return before && !json_equal(before, json_object_get(settings, key));
}

static bool has_optimizer(const yk_resume *resume)
{
    if (resume->trainers_state)
        return yk_torch_optimizer_file(resume->path) != NULL;
    return yk_folder_has(resume->path, yk_weights_file_name(YK_OPTIMIZER, YK_SAFETENSORS));
}

static int describe_changes(const yk_resume *resume, json_t *settings, char *text, size_t size)
{
    FILE *out = fmemopen(text, size - 1, "w");
    if (!out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    const char *key;
    json_t *now;
    json_object_foreach (settings, key, now)
        if (yk_setting_has_changed(resume, settings, key))
            describe_change(out, key, yk_resumed_setting(resume, key), now);
    const int64_t max_steps = json_integer_value(json_object_get(settings, "max_steps"));
    if (!has_optimizer(resume) && yk_steps_in_record(resume->record).steps < max_steps)
        fprintf(out, "%s--save_only_model left its optimizer out", ftell(out) ? "; " : "");
    fclose(out);
    return YOKE_OK;
}

int yk_resume_check(const yk_resume *resume, const yoke_options *options, json_t *settings,
                    int64_t steps_per_epoch)
{
    char changes[1200] = "";
    if (!resume->path)
        return YOKE_OK;
    if (resume->trainers_state)
        YK_TRY(yk_trainer_checkpoint_compare(resume->path, resume->trainers_state, settings,
                                             steps_per_epoch, resume->record));
    YK_TRY(describe_changes(resume, settings, changes, sizeof changes));
    /* The output layer's rows would stand for other classes. */
    bool has_other_labels =
        json_object_get(settings, "labels") && yk_setting_has_changed(resume, settings, "labels");
    bool has_other_optimizer =
        yk_setting_has_changed(resume, settings, "optim") && has_optimizer(resume);
    if (has_other_labels || has_other_optimizer ||
        yk_setting_has_changed(resume, settings, "quantization"))
        return yk_fail(YOKE_EINVALID, "cannot resume from %s: %s. Undo that, " START_ANEW,
                       resume->path, changes);
    if (*changes && yk_resume_mode_of(options) == YK_RESUME_AUTO)
        return yk_fail(YOKE_EINVALID,
                       "%s cannot be resumed exactly: %s. Add --resume_from_checkpoint true to go "
                       "on all the same, " START_ANEW,
                       resume->path, changes);
    if (*changes)
        yk_log_warning("%s is not resumed exactly: %s", resume->path, changes);
    return YOKE_OK;
}

int yk_resume_load(const yk_resume *resume, const json_t *parameter_groups, yk_stepper *stepper,
                   json_t **log)
{
    if (resume->trainers_state) {
        *log = json_incref(json_object_get(resume->trainers_state, "log_history"));
        return yk_trainer_checkpoint_load(resume->path, resume->trainers_state, parameter_groups,
                                          stepper);
    }
    json_auto_t *state = NULL;
    YK_TRY(read_in(resume->path, "trainer_state.json", &state));
    YK_TRY(yk_log_file_restore(resume->path, resume->record, state));
    YK_TRY(yk_stepper_restore(stepper, resume->path, resume->record, has_optimizer(resume)));
    *log = json_incref(json_object_get(state, "log_history"));
    return json_is_array(*log) ? YOKE_OK
                               : yk_fail(YOKE_EINVALID, "trainer_state.json has no log_history");
}
