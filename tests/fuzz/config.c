/* A model's config, through to a step if the model is small. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    yoke_options *options = options_of("use_cpu=true max_steps=1");
    yoke_dataset *rows = some_rows();
    yoke_config *config = NULL;
    yoke_model *model = NULL;
    yoke_trainer *trainer = NULL;
    YK_AUTO_FREE char *text = NULL;
    if (write_files("config", "config.json", data, size) &&
        passes(yoke_config_load(&config, "config", options)) &&
        passes(yoke_plan(NULL, config, NULL, options, rows, NULL, &text))) {
        json_auto_t *plan = json_loads(text, 0, NULL);
        if (json_number_value(json_object_get(plan, "weight_bytes")) < 4e5 &&
            passes(yoke_model_load(&model, NULL, config, options)) &&
            passes(yoke_trainer_new(&trainer, model, options)))
            passes(yoke_trainer_train(trainer, rows, NULL));
    }
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    yoke_config_free(config);
    yoke_dataset_free(rows);
    yoke_options_free(options);
    return 0;
}
