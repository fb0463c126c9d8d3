#include "checkpoint/outcome.h"

#include "checkpoint/output_dir.h"
#include "hub/staging.h"
#include "tokenizer/save.h"
#include "weights/declare.h"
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
    const yoke_model *model = outcome->model;
    YK_TRY(outcome->given
               ? yk_model_stage_initial(model, outcome->given, staging, options, outcome->merges)
               : yk_model_stage(model, staging, options, outcome->merges));
    if (outcome->tokenizer)
        YK_TRY(yk_tokenizer_write(outcome->tokenizer, staging));
    return stage_files(outcome->files, staging);
}

int yk_save_outcome(const yk_final_save *outcome, const char *folder, const yoke_options *options)
{
    yoke_save *save;
    if (outcome->model->rank->index > 0 && !outcome->given)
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

int yoke_output_dir_merge(const char *name_or_path, const yoke_config *config,
                          const yoke_tokenizer *tokenizer, const yoke_options *options)
{
    yoke_model *model;
    yk_model_files files = yk_model_files_for(config);
    options = yk_options_or_defaults(options);
    int status = yk_model_only_declare(&model, &files, name_or_path, config, options);
    const yk_final_save outcome = {
        .model = model, .merges = true, .given = &files.given, .tokenizer = tokenizer};
    if (!status)
        status = yk_save_outcome(&outcome, options->output_dir, options);
    yk_model_files_close(model, &files);
    yoke_model_free(model);
    return status;
}
