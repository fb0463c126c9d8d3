/* Finds the checkpoint to go on from, says what has changed since, and loads it. */
#include <libgen.h>
#include <math.h>

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "hub/names.h"
#include "options/value.h"
#include "train/run.h"
#include "weights/restore.h"

#define START_ANEW "add --overwrite_output_dir to start anew, or choose another --output_dir"

static int read_in(const char *folder, const char *name, json_t **object)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    return path ? yk_json_read(path, object) : YOKE_ENOMEM;
}

static int choose_newest(yk_run *r, const yk_steps *steps)
{
    const char *folder = r->trainer->options->output_dir;
    for (size_t i = steps->count; i-- > 0;) {
        YK_AUTO_FREE char *path = yk_checkpoint_path(folder, steps->items[i]);
        int status = path ? yk_manifest_check(path) : YOKE_ENOMEM;
        if (!status) {
            r->resumed_from = path;
            path = NULL;
            return YOKE_OK;
        }
        if (status == YOKE_EUNSUPPORTED || status == YOKE_ENOMEM)
            return yk_fail(status, "cannot resume from %s: %s", path, yoke_error_last());
        yk_log_warning("passing over %s, which is damaged or not yoke's: %s", path,
                       yoke_error_last());
    }
    return yk_fail(YOKE_EINVALID, "%s has no whole checkpoint to resume from; " START_ANEW, folder);
}

static int find_newest(yk_run *r, bool is_required)
{
    const char *folder = r->trainer->options->output_dir;
    yk_steps steps = {0};
    int status = yk_list_checkpoints(folder, &steps);
    if (!status && steps.count)
        status = choose_newest(r, &steps);
    else if (!status && is_required)
        status = yk_fail(YOKE_ENOTFOUND,
                         "%s has no checkpoint to resume from; remove --resume_from_checkpoint, or "
                         "give it a path",
                         folder);
    free(steps.items);
    return status;
}

static int find_named(yk_run *r, const char *path)
{
    if (!yk_is_folder(path))
        return yk_fail(YOKE_ENOTFOUND, "--resume_from_checkpoint: there is no folder %s", path);
    int status = yk_manifest_check(path);
    if (status)
        return yk_fail(status,
                       "cannot resume from %s: %s; name another, or give it as "
                       "--model_name_or_path to start from its weights",
                       path, yoke_error_last());
    return (r->resumed_from = yk_format("%s", path)) ? YOKE_OK : YOKE_ENOMEM;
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

/* A setting that an earlier release did not record counts as unchanged. */
static bool has_changed(const yk_run *r, const char *key)
{
    const json_t *before = json_object_get(json_object_get(r->resumed_record, "settings"), key);
    return before && !json_equal(before, json_object_get(r->trainer->settings, key));
}

static bool has_optimizer(const yk_run *r)
{
    return yk_folder_has(r->resumed_from, yk_weights_file_name(YK_OPTIMIZER, YK_SAFETENSORS));
}

static int check_changes(const yk_run *r, bool is_strict)
{
    char changes[1200] = "";
    FILE *out = fmemopen(changes, sizeof changes - 1, "w");
    if (!out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    const char *key;
    json_t *now;
    json_object_foreach (r->trainer->settings, key, now)
        if (has_changed(r, key))
            describe_change(out, key,
                            json_object_get(json_object_get(r->resumed_record, "settings"), key),
                            now);
    const json_t *step = json_object_get(json_object_get(r->resumed_record, "progress"), "step");
    if (!has_optimizer(r) && json_integer_value(step) < r->trainer->schedule.max_steps)
        fprintf(out, "%s--save_only_model left its optimizer out", ftell(out) ? "; " : "");
    fclose(out);
    /* The output layer's rows would stand for other classes. */
    bool has_other_labels =
        json_object_get(r->trainer->settings, "labels") && has_changed(r, "labels");
    if (has_other_labels || (has_changed(r, "optim") && has_optimizer(r)))
        return yk_fail(YOKE_EINVALID, "cannot resume from %s: %s. Undo that, " START_ANEW,
                       r->resumed_from, changes);
    if (*changes && is_strict)
        return yk_fail(YOKE_EINVALID,
                       "%s cannot be resumed exactly: %s. Add --resume_from_checkpoint true to go "
                       "on all the same, " START_ANEW,
                       r->resumed_from, changes);
    if (*changes)
        yk_log_warning("%s is not resumed exactly: %s", r->resumed_from, changes);
    return YOKE_OK;
}

static int find(yk_run *r)
{
    const char *wish = r->trainer->options->resume_from_checkpoint;
    bool is_true = false;
    if (!wish || (yk_parse_bool(wish, &is_true) && !is_true))
        return YOKE_OK;
    return is_true || !strcmp(wish, "auto") ? find_newest(r, is_true) : find_named(r, wish);
}

static int64_t recorded(const yk_run *r, const char *part, const char *key)
{
    const json_t *object = part ? json_object_get(r->resumed_record, part) : r->resumed_record;
    return json_integer_value(json_object_get(object, key));
}

/* With the same options on other ranks, the batch of a step would change. */
static void keep_batch(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    int64_t rows = recorded(r, "settings", "rows_per_step"),
            ranks = recorded(r, NULL, "batch_ranks");
    int64_t replicas = recorded(r, "circumstances", "replicas");
    int64_t earlier = replicas * recorded(r, "circumstances", "stages");
    if (ranks > 0 && ranks <= INT32_MAX && yk_rows_per_step(trainer->options, ranks) == rows)
        trainer->batch_ranks = ranks;
    bool deals_anew = replicas != yoke_model_replica_count(trainer->model);
    if ((earlier != trainer->model->rank->count || deals_anew) &&
        yk_rows_per_step(trainer->options, trainer->batch_ranks) == rows)
        yk_log_info("batch      the run had %lld rank%s and now has %d; it keeps its global batch "
                    "of %lld rows",
                    (long long)earlier, earlier == 1 ? "" : "s", trainer->model->rank->count,
                    (long long)rows);
    if (deals_anew && trainer->options->exclusive_shards)
        yk_log_warning(
            "--exclusive_shards: the number of ranks has changed, so rows have new owners");
}

int yk_resume_find(yk_run *r)
{
    yk_rank *rank = r->trainer->model->rank;
    if (yk_is_rank_0(r))
        YK_TRY(find(r));
    YK_TRY(yk_wait_for_all(rank, "waiting for the checkpoint to be checked"));
    YK_TRY(yk_broadcast_text(rank, "resuming", &r->resumed_from));
    if (!r->resumed_from)
        return YOKE_OK;
    if (!yk_is_folder(r->resumed_from))
        return yk_fail(
            YOKE_ENOTFOUND,
            "rank %d cannot see %s; share that folder between the hosts, or copy it to each",
            rank->index, r->resumed_from);
    YK_TRY(read_in(r->resumed_from, YK_RUN_RECORD, &r->resumed_record));
    keep_batch(r);
    return YOKE_OK;
}

int yk_resume_check(const yk_run *r)
{
    return r->resumed_from
               ? check_changes(r, YK_CHOSEN(r->trainer->options, resume_from_checkpoint, "auto"))
               : YOKE_OK;
}

/* The best checkpoint lies beside the resumed one, wherever that has been moved. */
static int find_best(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    if (has_changed(r, "metric_for_best_model") || has_changed(r, "greater_is_better") ||
        has_changed(r, "validation_data")) {
        trainer->state.best_step = trainer->progress.best_checkpoint_step = 0;
        trainer->progress.evaluations_without_gain = 0;
        trainer->state.best_metric = NAN;
    }
    YK_AUTO_FREE char *path = yk_format("%s", r->resumed_from);
    if (!path || !trainer->progress.best_checkpoint_step)
        return path ? YOKE_OK : YOKE_ENOMEM;
    return yk_best_point_at(trainer, dirname(path), trainer->progress.best_checkpoint_step);
}

static int load(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    json_auto_t *state = NULL;
    YK_TRY(read_in(r->resumed_from, "trainer_state.json", &state));
    YK_TRY(yk_log_file_restore(r->resumed_from, r->resumed_record, state));
    YK_TRY(yk_model_restore(trainer->model, r->resumed_from));
    if (has_optimizer(r))
        YK_TRY(yk_optimizer_restore(&trainer->optimizer, r->resumed_from));
    YK_TRY(yk_record_restore(trainer, r->resumed_record));
    if (!has_optimizer(r))
        trainer->optimizer.updates = 0;
    json_array_clear(trainer->log_history);
    if (json_array_extend(trainer->log_history, json_object_get(state, "log_history")) != 0)
        return yk_fail(YOKE_EINVALID, "trainer_state.json has no log_history");
    r->saved_step = trainer->state.resumed_step = trainer->state.checkpoint_step =
        trainer->state.step;
    trainer->state.checkpoint = trainer->checkpoint = yk_format("%s", r->resumed_from);
    return trainer->checkpoint ? find_best(r) : YOKE_ENOMEM;
}

int yk_resume_load(yk_run *r)
{
    int status = r->resumed_from ? load(r) : YOKE_OK;
    if (status)
        return yk_fail(status, "cannot resume from %s: %s", r->resumed_from, yoke_error_last());
    return YOKE_OK;
}
