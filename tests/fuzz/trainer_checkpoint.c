/* Resumes from Trainer's checkpoint-1. The input's first byte says which file the rest stands for.
 */
#include "harness.h"

static int stop_soon(yoke_trainer *trainer, yoke_event event, void *user)
{
    (void)user;
    if (event == YOKE_ON_STEP_END)
        yoke_trainer_stop(trainer);
    return YOKE_OK;
}

static void resume(void)
{
    yoke_options *options = options_of(
        "use_cpu=true fp16=true max_steps=3 logging_steps=1 eval_strategy=steps save_strategy=no "
        "early_stopping_patience=2 resume_from_checkpoint=checkpoint-1 output_dir=out");
    yoke_dataset *rows = some_rows();
    yoke_model *model;
    yoke_trainer *trainer;
    if (yoke_model_load(&model, "model", NULL, options) ||
        yoke_trainer_new(&trainer, model, options) ||
        yoke_trainer_add_callback(trainer, stop_soon, NULL, NULL))
        abort();
    passes(yoke_trainer_train(trainer, rows, rows));
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    yoke_dataset_free(rows);
    yoke_options_free(options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"optimizer.pt", "scheduler.pt", "scaler.pt",
                                        "training_args.bin", "trainer_state.json"};
    if (size == 0)
        return 0;
    YK_AUTO_FREE char *path = yk_path_join("checkpoint-1", names[data[0] % YK_COUNT(names)]);
    if (!path || rename(path, "original") != 0)
        abort();
    write_input(path, data + 1, size - 1);
    resume();
    return rename("original", path);
}
