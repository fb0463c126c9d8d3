/* Saves what a run ends with, as one change to its folder. */
#include "base/system.h"
#include "checkpoint/manifest.h"
#include "hub/staging.h"
#include "tokenizer/save.h"
#include "train/run.h"
#include "weights/save.h"

static int stage_results(const yoke_trainer *trainer, const char *staging)
{
    if (trainer->state.step > 0) {
        json_auto_t *state = yk_state_as_json(trainer, 0), *record = yk_record_as_json(trainer);
        YK_TRY(yk_json_write(staging, "trainer_state.json", state));
        if (trainer->settings)
            YK_TRY(yk_json_write(staging, YK_RUN_RECORD, record));
        if (trainer->train_results)
            YK_TRY(yk_json_write(staging, "train_results.json", trainer->train_results));
    }
    const json_t *evaluation = yk_current_evaluation(trainer);
    return evaluation ? yk_json_write(staging, "eval_results.json", evaluation) : YOKE_OK;
}

int yoke_trainer_save_results(const yoke_trainer *trainer, const char *folder)
{
    yoke_save *save;
    if (trainer->model->rank->index > 0)
        return YOKE_OK;
    YK_TRY(yk_save_begin_run(&save, folder, trainer->options));
    return yoke_save_finish(save, stage_results(trainer, yoke_save_staging(save)));
}

typedef struct {
    const yoke_model *model;
    const yoke_tokenizer *tokenizer; /* may be NULL */
    const yoke_trainer *trainer;     /* NULL for a merge, which has no results */
} outcome;

static int stage(outcome what, const char *staging, const yoke_options *options)
{
    YK_TRY(yk_model_stage(what.model, staging, options, !what.trainer));
    if (what.tokenizer)
        YK_TRY(yk_tokenizer_write(what.tokenizer, staging));
    return what.trainer ? stage_results(what.trainer, staging) : YOKE_OK;
}

static int save_outcome(outcome what, const char *folder, const yoke_options *options)
{
    yoke_save *save;
    if (what.model->rank->index > 0)
        return yk_model_stage(what.model, NULL, options, !what.trainer);
    YK_TRY(yk_refuse_saving_over_inputs(options, what.model, folder));
    YK_TRY(yk_save_begin_run(&save, folder, options));
    return yoke_save_finish(save, stage(what, yoke_save_staging(save), options));
}

int yoke_trainer_save_model(yoke_trainer *trainer, const char *folder)
{
    double started = yk_seconds();
    YK_TRY(save_outcome((outcome){trainer->model, trainer->tokenizer, trainer}, folder,
                        trainer->options));
    trainer->state.spent.saving += yk_seconds() - started;
    return YOKE_OK;
}

int yoke_output_dir_save_merged(const yoke_model *model, const yoke_tokenizer *tokenizer,
                                const yoke_options *options)
{
    options = yk_options_or_defaults(options);
    return save_outcome((outcome){model, tokenizer, NULL}, options->output_dir, options);
}
