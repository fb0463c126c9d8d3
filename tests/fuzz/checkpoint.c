/* Resumes from checkpoint-1, with the input's records and, unless it has its own, true checksums.
 */
#include "checkpoint/manifest.h"
#include "harness.h"

/* So that a record which puts the run far back cannot make it long. */
static int stop_soon(yoke_trainer *trainer, yoke_event event, void *steps)
{
    if (event == YOKE_ON_STEP_END && ++*(int *)steps > 3)
        yoke_trainer_stop(trainer);
    return YOKE_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *folder = "checkpoint-1";
    if (!write_files(folder, YK_RUN_RECORD "|trainer_state.json|" YK_MANIFEST, data, size))
        return 0;
    if (!yk_folder_has(folder, YK_MANIFEST))
        passes(yk_manifest_write(folder));
    yoke_options *options =
        options_of("use_cpu=true max_steps=3 logging_steps=1 eval_strategy=steps save_strategy=no "
                   "early_stopping_patience=2 resume_from_checkpoint=checkpoint-1 output_dir=out");
    yoke_dataset *rows = some_rows();
    yoke_model *model;
    yoke_trainer *trainer;
    int steps = 0;
    if (yoke_model_load(&model, folder, NULL, options) ||
        yoke_trainer_new(&trainer, model, options) ||
        yoke_trainer_add_callback(trainer, stop_soon, &steps, NULL) ||
        yoke_trainer_show_progress(trainer))
        abort();
    passes(yoke_trainer_train(trainer, rows, rows));
    YK_AUTO_FREE char *page = NULL;
    passes(yoke_report_page(&folder, 1, &page));
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    yoke_dataset_free(rows);
    yoke_options_free(options);
    return 0;
}
