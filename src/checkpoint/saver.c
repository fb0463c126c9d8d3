/* The output folder over a run's life. writer.c writes each checkpoint. */
#include <stdalign.h>

#include "base/file.h"
#include "base/printable.h"
#include "checkpoint/earlier_runs.h"
#include "checkpoint/private.h"
#include "hub/layout.h"

int yk_saver_new(yk_saver **out, const yoke_model *model, const yk_optimizer *optimizer,
                 const yoke_options *options)
{
    /* The log's hash is aligned more strictly than malloc() promises. */
    *out = aligned_alloc(alignof(yk_saver), sizeof **out);
    if (!*out)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    **out = (yk_saver){.model = model, .optimizer = optimizer, .options = options};
    return YOKE_OK;
}

void yk_saver_free(yk_saver *saver)
{
    if (!saver)
        return;
    yk_saver_release(saver);
    json_decref(saver->attached);
    json_decref(saver->parameter_groups);
    free(saver->saved.newest);
    free(saver);
}

const yk_saved *yk_saver_saved(const yk_saver *saver)
{
    return &saver->saved;
}

void yk_saver_keep_earlier_runs(yk_saver *saver)
{
    saver->claim.keeps_earlier_runs = true;
}

int yk_saver_add_source(yk_saver *saver, const char *folder)
{
    return saver->model->rank->index == 0
               ? yk_inputs_add_model(&saver->claim.inputs, folder, "the model")
               : YOKE_OK;
}

int yk_saver_attach(yk_saver *saver, const char *name, const void *data, size_t size)
{
    static const char *const own =
        "@(" YK_MODEL_FILES "|" YK_RESULT_FILES "|yoke_checkpoint.json|optimizer.safetensors)";
    if (!yk_matches("[[:alnum:]]*([[:alnum:]._-])", name) || yk_matches(own, name))
        return yk_fail(YOKE_EINVALID, "a checkpoint cannot take a file named \"%s\"; rename it",
                       yk_printable(name).text);
    if (!saver->attached)
        saver->attached = json_object();
    return yk_json_put(saver->attached, name, json_stringn_nocheck(size ? data : "", size));
}

static bool are_groups(const json_t *groups)
{
    bool are_valid = json_is_array(groups);
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        are_valid &= json_is_array(group);
        for (size_t j = 0; j < json_array_size(group); j++)
            are_valid &=
                json_is_string(json_array_get(group, j)) || json_is_null(json_array_get(group, j));
    }
    return are_valid;
}

int yk_saver_set_parameter_groups(yk_saver *saver, const char *json)
{
    json_auto_t *groups = NULL;
    YK_TRY(yk_json_try(json, strlen(json), 0, &groups, NULL));
    if (!are_groups(groups))
        return yk_fail(YOKE_EINVALID, "parameter groups must be a JSON array of arrays of names");
    json_decref(saver->parameter_groups);
    saver->parameter_groups = json_incref(groups);
    return YOKE_OK;
}

const json_t *yk_saver_parameter_groups(const yk_saver *saver)
{
    return saver->parameter_groups;
}

int yk_saver_claim(yk_saver *saver)
{
    yk_claim *claim = &saver->claim;
    if (claim->lock.path || saver->model->rank->index > 0)
        return YOKE_OK;
    YK_TRY(yk_claim_output_dir(saver->options, saver->model, claim));
    yk_clear_debris(saver->options->output_dir);
    saver->overwrites = !claim->is_resumed && !claim->keeps_earlier_runs;
    return YOKE_OK;
}

void yk_saver_release(yk_saver *saver)
{
    yk_abandon_writer(saver);
    yk_claim_release(&saver->claim);
    yk_names_release(&saver->earlier);
    saver->earlier = (yk_names){0};
    saver->overwrites = saver->has_begun_saving = false;
}

int yk_saver_resume(yk_saver *saver, const char *path, int64_t step)
{
    free(saver->saved.newest);
    saver->saved.newest = yk_format("%s", path);
    saver->saved.newest_step = saver->saved.last_step = step;
    return saver->saved.newest ? yk_saver_add_source(saver, path) : YOKE_ENOMEM;
}

int yk_begin_saving(yk_saver *saver)
{
    const yk_claim *claim = &saver->claim;
    const char *folder = saver->options->output_dir;
    if (saver->has_begun_saving || !claim->keeps_earlier_runs)
        return YOKE_OK;
    saver->has_begun_saving = true;
    if (!claim->is_resumed)
        YK_TRY(yk_set_earlier_run_aside(folder, &claim->spared));
    return yk_list_earlier_runs(folder, &claim->inputs, &saver->earlier);
}

int yk_saver_begin(yk_saver *saver, int64_t step, int64_t checkpoints_to_come)
{
    const yk_claim *claim = &saver->claim;
    const char *folder = saver->options->output_dir;
    if (!claim->lock.path)
        return YOKE_OK;
    YK_TRY(yk_check_disk_space(saver, step, checkpoints_to_come));
    /* Left there, others would be resumed in place of those that this run goes on to save. */
    if (claim->is_resumed)
        YK_TRY(yk_set_later_checkpoints_aside(folder, step, &claim->spared));
    return checkpoints_to_come ? yk_begin_saving(saver) : YOKE_OK;
}

int yk_saver_prune(yk_saver *saver, int64_t best_step, bool has_loaded_best)
{
    const yoke_options *options = saver->options;
    const bool has_own_checkpoints = saver->claim.is_resumed || saver->has_begun_saving;
    if (!saver->claim.lock.path || !options->save_total_limit || saver->overwrites ||
        (saver->claim.keeps_earlier_runs && !has_own_checkpoints))
        return YOKE_OK;
    /* Under a limit of 1, the newest was kept beside the best only to resume from. */
    const bool drops_newest = has_loaded_best && options->save_total_limit == 1;
    const yk_retention rule = {
        .limit = options->save_total_limit,
        .kept = {best_step, drops_newest ? 0 : saver->saved.last_step},
        .spared = &saver->claim.spared,
        .earlier = &saver->earlier,
    };
    return yk_prune_checkpoints(options->output_dir, &rule);
}

int yk_saver_delete_overwritten(yk_saver *saver)
{
    const yk_retention rule = {.spared = &saver->claim.spared, .earlier = &saver->earlier};
    return saver->overwrites ? yk_prune_checkpoints(saver->options->output_dir, &rule) : YOKE_OK;
}
