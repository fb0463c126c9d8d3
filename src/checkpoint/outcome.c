#include "checkpoint/outcome.h"

#include "checkpoint/output_dir.h"
#include "hub/staging.h"
#include "tokenizer/save.h"
#include "weights/save.h"
#include "yoke/trainer.h"

static int stage_files(json_t *files, const char *staging)
{
    const char *name;
    json_t *contents;
    json_object_foreach (files, name, contents)
        YK_TRY(yk_json_write(staging, name, contents));
    return YOKE_OK;
}

int yk_save_results(json_t *files, const char *folder, const yoke_options *options)
{
    yoke_save *save;
    YK_TRY(yk_save_begin_run(&save, folder, options));
    return yoke_save_finish(save, stage_files(files, yoke_save_staging(save)));
}

static int stage(const yk_final_save *outcome, const char *staging, const yoke_options *options)
{
    YK_TRY(yk_model_stage(outcome->model, staging, options, outcome->merges));
    if (outcome->tokenizer)
        YK_TRY(yk_tokenizer_write(outcome->tokenizer, staging));
    return stage_files(outcome->files, staging);
}

int yk_save_outcome(const yk_final_save *outcome, const char *folder, const yoke_options *options)
{
    yoke_save *save;
    if (outcome->model->rank->index > 0)
        return yk_model_stage(outcome->model, NULL, options, outcome->merges);
    YK_TRY(yk_refuse_saving_over_inputs(options, outcome->model, folder));
    YK_TRY(yk_save_begin_run(&save, folder, options));
    return yoke_save_finish(save, stage(outcome, yoke_save_staging(save), options));
}

int yoke_output_dir_save_merged(const yoke_model *model, const yoke_tokenizer *tokenizer,
                                const yoke_options *options)
{
    const yk_final_save outcome = {.model = model, .merges = true, .tokenizer = tokenizer};
    options = yk_options_or_defaults(options);
    return yk_save_outcome(&outcome, options->output_dir, options);
}
