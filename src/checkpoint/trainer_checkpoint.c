#include "checkpoint/trainer_checkpoint.h"

#include <math.h>

#include "base/folder.h"
#include "hub/layout.h"
#include "hub/torch_state.h"
#include "optim/torch_optimizer.h"
#include "step/torch_import.h"

#define STATE "trainer_state.json"
#define ARGUMENTS "training_args.bin"
#define SCHEDULER "scheduler.pt"

int yk_refuse_shards(const char *folder)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_folder(folder, NULL, &names));
    for (size_t i = 0; i < names.count; i++) {
        YK_AUTO_FREE char *path = yk_path_join(folder, names.items[i]);
        if (!path)
            return YOKE_ENOMEM;
        if (yk_is_folder(path) &&
            yk_matches("@(global_step+([0-9])|pytorch_model)", names.items[i]))
            return yk_fail(
                YOKE_EUNSUPPORTED,
                "it holds DeepSpeed's shards, which yoke cannot read; its zero_to_fp32.py "
                "joins the weights, for a new run to start from");
        if (yk_is_folder(path) && yk_matches("@(pytorch_model_fsdp|optimizer)_0", names.items[i]))
            return yk_fail(YOKE_EUNSUPPORTED,
                           "it holds FSDP's shards, which yoke cannot read; `accelerate "
                           "merge-weights` joins the weights, for a new run to start from");
    }
    return YOKE_OK;
}

/* Python writes numbers that are not finite as words that JSON lacks. They become null. */
static int replace_words(const char *text, size_t size, yk_bytes *out)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    bool in_string = false;
    for (size_t at = 0; at < size;) {
        size_t word = 0;
        for (size_t i = 0; i < YK_COUNT(words) && !in_string; i++)
            if (!strncmp(text + at, words[i], strlen(words[i])))
                word = strlen(words[i]);
        const size_t length = word ? word : in_string && text[at] == '\\' && at + 1 < size ? 2 : 1;
        in_string ^= text[at] == '"';
        YK_TRY(word ? yk_list_append(out, "null", 4) : yk_list_append(out, text + at, length));
        at += length;
    }
    return YOKE_OK;
}

int yk_trainer_state_read(const char *folder, json_t **state)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, STATE), *text = NULL;
    size_t size;
    YK_TRY(path ? yk_read_file(path, &text, &size) : YOKE_ENOMEM);
    yk_bytes valid = {0};
    int status = replace_words(text, size, &valid);
    if (!status && size)
        status = yk_json_try(valid.items, valid.count, JSON_ALLOW_NUL, state, NULL);
    free(valid.items);
    YK_TRY(status);
    if (!json_is_object(*state))
        return yk_fail(YOKE_EINVALID, STATE " is cut short, or not valid JSON");
    const json_int_t step = json_integer_value(json_object_get(*state, "global_step"));
    if (step < 1 || step > INT32_MAX || !json_is_array(json_object_get(*state, "log_history")))
        return yk_fail(YOKE_EINVALID, STATE " has no valid global_step and log_history");
    return YOKE_OK;
}

static int check_weights(const char *folder)
{
    const bool is_adapter = yk_folder_has(folder, "adapter_config.json");
    yk_repo *repo = NULL;
    yk_weights *files = NULL;
    int status = yk_repo_open(&repo, folder, NULL);
    if (!status)
        status = yk_weights_open(&files, repo, is_adapter ? YK_ADAPTER : YK_WHOLE_MODEL);
    yk_weights_close(files);
    yk_repo_close(repo);
    return status;
}

int yk_trainer_checkpoint_check(const char *folder)
{
    json_auto_t *state = NULL;
    YK_TRY(yk_refuse_shards(folder));
    YK_TRY(yk_trainer_state_read(folder, &state));
    YK_TRY(check_weights(folder));
    const char *const pickles[] = {yk_torch_optimizer_file(folder), SCHEDULER};
    for (size_t i = 0; i < YK_COUNT(pickles); i++) {
        YK_AUTO_TORCH_STATE(saved);
        if (pickles[i] && yk_folder_has(folder, pickles[i]))
            YK_TRY(yk_torch_state_open(&saved, folder, pickles[i]));
    }
    return YOKE_OK;
}

/* They only serve to tell what has changed. So if they cannot be read, `*arguments` stays NULL. */
static int read_arguments(const char *folder, json_t **arguments)
{
    YK_AUTO_TORCH_STATE(saved);
    const int status = yk_torch_state_open(&saved, folder, ARGUMENTS);
    if (!status)
        *arguments = json_incref(saved.root);
    return status == YOKE_ENOMEM ? status : YOKE_OK;
}

/* 0 unless it is a plausible count. */
static json_int_t count_in(const json_t *object, const char *key)
{
    const json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 && count < 1 << 15 ? count : 0;
}

int yk_trainer_checkpoint_record(const char *folder, const json_t *state, json_t **record)
{
    json_auto_t *arguments = NULL;
    YK_TRY(read_arguments(folder, &arguments));
    const json_int_t processes =
        count_in(json_object_get(arguments, "distributed_state"), "num_processes");
    const json_int_t gpus = count_in(arguments, "_n_gpu");
    const json_int_t ranks = processes * YK_MAX(gpus, 1);
    const json_int_t rows = ranks * count_in(arguments, "per_device_train_batch_size") *
                            count_in(arguments, "gradient_accumulation_steps");
    *record = json_pack("{s{sO} s{sI si} sI s{so*}}", "progress", "step",
                        json_object_get(state, "global_step"), "circumstances", "replicas", ranks,
                        "stages", 1, "batch_ranks", ranks, "settings", "rows_per_step",
                        rows ? json_integer(rows) : NULL);
    return *record ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

static double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value) ? 1 : json_number_value(value);
}

/* A number is compared by its value, and one that is not given counts as 0. */
static int compare(const json_t *saved, const json_t *settings, const char *key, json_t *changed)
{
    json_t *before = json_object_get(saved, key);
    if (!before || (json_is_string(before) ? json_equal(before, json_object_get(settings, key))
                                           : number_in(saved, key) == number_in(settings, key)))
        return YOKE_OK;
    return yk_json_put(changed, key, json_incref(before));
}

static int compare_arguments(const json_t *arguments, const json_t *settings, json_t *changed)
{
    static const char *const keys[] = {
        "learning_rate", "lr_scheduler_type",    "weight_decay",        "adam_beta1",
        "adam_beta2",    "adam_epsilon",         "max_grad_norm",       "label_smoothing_factor",
        "seed",          "dataloader_drop_last", "neftune_noise_alpha", "train_sampling_strategy"};
    for (size_t i = 0; i < YK_COUNT(keys); i++)
        YK_TRY(compare(arguments, settings, keys[i], changed));
    /* Version 5 keeps a ratio in warmup_steps. */
    const double before = number_in(arguments, "warmup_steps"),
                 now = number_in(settings, "warmup_steps");
    if ((before > 0 ? before : number_in(arguments, "warmup_ratio")) ==
        (now > 0 ? now : number_in(settings, "warmup_ratio")))
        return YOKE_OK;
    YK_TRY(compare(arguments, settings, "warmup_steps", changed));
    return compare(arguments, settings, "warmup_ratio", changed);
}

int yk_trainer_checkpoint_compare(const char *folder, const json_t *state, const json_t *settings,
                                  int64_t steps_per_epoch, json_t *record)
{
    json_t *changed = json_object_get(record, "settings");
    json_auto_t *arguments = NULL;
    YK_TRY(read_arguments(folder, &arguments));
    YK_TRY(compare_arguments(arguments, settings, changed));
    YK_TRY(compare(state, settings, "max_steps", changed));
    /* Trainer's epoch tells whether the data still makes as many steps. */
    const double steps = number_in(state, "epoch") * (double)steps_per_epoch;
    const json_t *rows = json_object_get(changed, "rows_per_step");
    const bool has_same_batch =
        !rows || json_equal(rows, json_object_get(settings, "rows_per_step"));
    if (fabs(steps - number_in(state, "global_step")) < 1)
        json_object_del(changed, "rows_per_step");
    else if (has_same_batch)
        YK_TRY(yk_json_put(changed, "train_data", json_string("")));
    return YOKE_OK;
}

/* Trainer's own schedules count the steps that fp16 did not skip. */
static int count_skipped(const char *folder, int64_t steps, int64_t *skipped)
{
    YK_AUTO_TORCH_STATE(saved);
    if (!yk_folder_has(folder, SCHEDULER))
        return YOKE_OK;
    YK_TRY(yk_torch_state_open(&saved, folder, SCHEDULER));
    const json_t *made = json_object_get(saved.root, "last_epoch");
    if (json_object_get(saved.root, "lr_lambdas") && json_is_integer(made) &&
        json_integer_value(made) >= 0)
        *skipped = YK_MAX(steps - json_integer_value(made), 0);
    return YOKE_OK;
}

int yk_trainer_checkpoint_load(const char *folder, const json_t *state, const json_t *groups,
                               yk_stepper *stepper)
{
    const json_int_t tokens = json_integer_value(json_object_get(state, "num_input_tokens_seen"));
    yk_torch_source source = {
        .folder = folder,
        .parameter_groups = groups,
        .steps = json_integer_value(json_object_get(state, "global_step")),
        .tokens = tokens > 0 && tokens < INT64_MAX / 4 ? tokens : 0,
    };
    YK_TRY(count_skipped(folder, source.steps, &source.skipped_steps));
    return yk_stepper_import(stepper, &source);
}
