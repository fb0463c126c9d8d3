#include "checkpoint/output_dir.h"

#include "base/file.h"
#include "hub/layout.h"
#include "hub/written.h"
#include "yoke/saving.h"
#include "yoke/trainer.h"

#define ADAPTER_MARK "adapter_config.json"
#define ELSEWHERE "choose another --output_dir"

static bool holds_whole_model(const char *folder)
{
    return yk_folder_has(folder, "model.safetensors") ||
           yk_folder_has(folder, "model.safetensors.index.json") ||
           yk_folder_has(folder, "pytorch_model.bin") ||
           yk_folder_has(folder, "pytorch_model.bin.index.json");
}

static bool holds_model(const char *folder)
{
    return holds_whole_model(folder) || yk_folder_has(folder, ADAPTER_MARK);
}

/* A checkpoint that holds an input is spared, unless the run would have to overwrite it. */
static int guard_checkpoints(const yoke_options *options, const yk_steps *steps, yk_claim *claim)
{
    for (size_t i = 0; i < steps->count; i++) {
        YK_AUTO_FREE char *path = yk_checkpoint_path(options->output_dir, steps->items[i]);
        if (!path)
            return YOKE_ENOMEM;
        const yk_input *input = yk_input_inside(&claim->inputs, path);
        if (input && !claim->is_resumed && !claim->keeps_earlier_runs)
            return yk_fail(YOKE_EINVALID,
                           "overwriting %s would delete %s, which this run starts from (%s); move "
                           "that folder out, or " ELSEWHERE,
                           options->output_dir, path, input->role);
        if (input)
            YK_TRY(yk_list_push(&claim->spared, steps->items[i]));
    }
    return YOKE_OK;
}

static int refuse_checkpoints(const yoke_options *options, yk_claim *claim)
{
    yk_steps steps = {0};
    int status = yk_list_checkpoints(options->output_dir, &steps);
    claim->is_resumed = steps.count && yk_resumes_in_place(options);
    const bool may_start_anew = options->overwrite_output_dir || claim->keeps_earlier_runs;
    if (!status && steps.count && !claim->is_resumed && !may_start_anew)
        status = yk_fail(YOKE_EINVALID,
                         "%s holds checkpoints already; give --resume_from_checkpoint true to go "
                         "on from them, add --overwrite_output_dir, or " ELSEWHERE,
                         options->output_dir);
    if (!status)
        status = guard_checkpoints(options, &steps, claim);
    free(steps.items);
    return status;
}

static int with_remedy(int status)
{
    return status ? yk_fail(status, "%s; " ELSEWHERE, yoke_error_last()) : YOKE_OK;
}

/* Also finishes any save that a kill cut short, so that the folder is judged as it will be. */
static int try_saving(const char *folder)
{
    yoke_save *save;
    YK_TRY(yoke_save_begin(&save, folder, YOKE_SAVE_REFUSES));
    YK_AUTO_FREE char *path = yk_path_join(yoke_save_staging(save), "trial");
    int status = path ? yk_write_file(path, "\n", 1) : YOKE_ENOMEM;
    yoke_save_finish(save, YOKE_ESTOPPED);
    return status;
}

int yk_claim_output_dir(const yoke_options *options, const yoke_model *model, yk_claim *claim)
{
    YK_TRY(with_remedy(yk_lock_folder(&claim->lock, options->output_dir)));
    YK_TRY(with_remedy(try_saving(options->output_dir)));
    YK_TRY(yk_inputs_list(options, model, &claim->inputs));
    return refuse_checkpoints(options, claim);
}

void yk_claim_release(yk_claim *claim)
{
    yk_unlock(&claim->lock);
    yk_inputs_release(&claim->inputs);
    free(claim->spared.items);
    *claim = (yk_claim){.keeps_earlier_runs = claim->keeps_earlier_runs};
}

/* What a save does in a folder. */
typedef struct {
    const char *folder;
    const char *written;  /* the pattern of the names that it writes, or must clear away */
    const char *outdated; /* of those that it deletes, if they are yoke's */
} footprint;

static footprint footprint_of_run(const char *folder, bool predicts)
{
    return (footprint){
        .folder = folder,
        .written = predicts ? "@(" YK_MODEL_FILES "|" YK_RESULT_FILES "|predictions.jsonl)"
                            : "@(" YK_MODEL_FILES "|" YK_RESULT_FILES ")",
        .outdated = "@(predictions.jsonl|report.html|" YK_OLDER_TOKENIZER_FILES ")",
    };
}

/* A template is saved as it is, so its own file is not in the way. */
static bool is_own_template(const yoke_options *options, const char *name, const char *path)
{
    return options->chat_template_path && !strcmp(name, "chat_template.jinja") &&
           yk_is_same_file(options->chat_template_path, path);
}

static int refuse_inputs(const yoke_options *options, const yk_inputs *inputs, footprint save)
{
    json_auto_t *listed = NULL;
    YK_AUTO_NAMES(names);
    YK_TRY(yk_written_read(save.folder, &listed));
    YK_TRY(yk_list_model_folder(save.folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        bool is_own = json_object_get(listed, name) || yk_has_unlisted_run(save.folder, listed);
        if (!yk_matches(save.written, name) && !(is_own && yk_matches(save.outdated, name)))
            continue;
        YK_AUTO_FREE char *path = yk_path_join(save.folder, name);
        if (!path)
            return YOKE_ENOMEM;
        const yk_input *input = yk_input_at(inputs, path, is_own);
        if (input && !is_own_template(options, name, path))
            return yk_fail(YOKE_EINVALID,
                           "saving in %s would destroy %s, an input of this run (%s); " ELSEWHERE,
                           save.folder, input->path, input->role);
    }
    return YOKE_OK;
}

int yk_refuse_saving_over_inputs(const yoke_options *options, const yoke_model *model,
                                 const char *folder)
{
    YK_AUTO_INPUTS(inputs);
    YK_TRY(yk_inputs_list(options, model, &inputs));
    return refuse_inputs(options, &inputs, footprint_of_run(folder, false));
}

static int refuse_others_files(const yoke_options *options, footprint save, bool is_resumed,
                               bool may_overwrite)
{
    json_auto_t *listed = NULL;
    YK_AUTO_NAMES(names);
    YK_TRY(yk_written_read(save.folder, &listed));
    /* Without a list of yoke's files in the folder, the save sets aside any that it would change.
     */
    if (yk_has_unlisted_run(save.folder, listed) ||
        (is_resumed && !json_object_size(listed) && holds_model(save.folder)))
        return YOKE_OK;
    YK_TRY(yk_list_model_folder(save.folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (!yk_matches(save.written, name))
            continue;
        YK_AUTO_FREE char *path = yk_path_join(save.folder, name);
        bool is_own;
        YK_TRY(path ? yk_is_listed(save.folder, listed, name, &is_own) : YOKE_ENOMEM);
        if (!is_own && !is_own_template(options, name, path))
            return yk_fail(YOKE_EINVALID, "%s is in the way, and %s; move it%s, or " ELSEWHERE,
                           path,
                           json_object_get(listed, name) ? "has changed since yoke wrote it"
                                                         : "is not a file that yoke wrote",
                           may_overwrite && !is_resumed ? ", add --overwrite_output_dir" : "");
    }
    return YOKE_OK;
}

static bool saves_adapter(const yoke_options *options)
{
    const char *source = options->model_name_or_path;
    return options->use_peft ||
           (source && yk_folder_has(source, ADAPTER_MARK) && !holds_whole_model(source));
}

static int refuse_contents(const yoke_options *options, yoke_output_use use)
{
    const char *folder = options->output_dir;
    const footprint save =
        use == YOKE_FOR_EVALUATION
            ? (footprint){.folder = folder, .written = "eval_results.json", .outdated = ""}
            : footprint_of_run(folder, options->test_file);
    __attribute__((cleanup(yk_claim_release))) yk_claim claim = {0};
    YK_TRY(yk_inputs_list(options, NULL, &claim.inputs));
    /* A whole model would be loaded in the adapter's place, and may be the adapter's base. */
    if (use == YOKE_FOR_TRAINING && saves_adapter(options) && holds_whole_model(folder))
        return yk_fail(YOKE_EINVALID,
                       "%s holds a whole model, which an adapter never replaces; " ELSEWHERE,
                       folder);
    YK_TRY(refuse_inputs(options, &claim.inputs, save));
    if (use == YOKE_FOR_TRAINING)
        YK_TRY(refuse_checkpoints(options, &claim));
    if (options->overwrite_output_dir)
        return YOKE_OK;
    /* A run's own model has its record beside it. One without, such as a merged one, came later. */
    bool is_the_runs = claim.is_resumed && yk_folder_has(folder, YK_RUN_RECORD);
    if (use != YOKE_FOR_EVALUATION && !is_the_runs && holds_model(folder))
        return yk_fail(YOKE_EINVALID,
                       "%s holds a model already; " ELSEWHERE ", or add --overwrite_output_dir",
                       folder);
    return refuse_others_files(options, save, claim.is_resumed, use != YOKE_FOR_EVALUATION);
}

int yoke_output_dir_prepare(const yoke_options *options, yoke_output_use use)
{
    options = yk_options_or_defaults(options);
    yk_lock trial = {0};
    if (yoke_rank() > 0)
        return YOKE_OK;
    if (use != YOKE_FOR_EVALUATION)
        YK_TRY(with_remedy(yk_lock_folder(&trial, options->output_dir)));
    yk_unlock(&trial);
    YK_TRY(with_remedy(try_saving(options->output_dir)));
    return refuse_contents(options, use);
}
