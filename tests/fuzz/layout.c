/* JSON records through the choice of a task and its columns, to labels, the validation split and
 * the preview. The first byte chooses the model and the options. */
#include "harness.h"

static void show_rows(const yoke_dataset *rows, const yoke_tokenizer *tokenizer)
{
    for (size_t i = 0; rows && i < yoke_dataset_size(rows); i++) {
        YK_AUTO_FREE char *json = NULL, *text = NULL;
        passes(yoke_dataset_describe_row(rows, i, tokenizer, &json));
        passes(yoke_dataset_show_row(rows, i, tokenizer, "[", "]", &text));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const models[] = {"bert", "llama", "t5"};
    static const char *const settings[] = {
        "train_file=a.json",
        "train_file=a.json do_eval=true",
        "train_file=a.json do_eval=true task=classification do_regression=false",
        "train_file=a.json validation_file=a.json max_seq_length=9",
    };
    static yoke_tokenizer *tokenizer;
    if (!tokenizer && yoke_tokenizer_load(&tokenizer, "model", NULL))
        abort();
    if (!size)
        return 0;
    yoke_options *options = options_of(settings[*data / YK_COUNT(models) % YK_COUNT(settings)]);
    yoke_config *config;
    yoke_dataset *train, *validation, *inputs = NULL;
    if (yoke_config_load(&config, models[*data % YK_COUNT(models)], NULL))
        abort();
    write_input("a.json", data + 1, size - 1);
    if (passes(yoke_datasets_load(&train, &validation, tokenizer, config, options)) &&
        passes(yoke_config_fit_dataset(config, train)))
        passes(yoke_dataset_read(&inputs,
                                 &(yoke_data_source){.path = "a.json", .inputs_only = true},
                                 tokenizer, config, NULL));
    yoke_dataset *all[] = {train, validation, inputs};
    for (size_t i = 0; i < YK_COUNT(all); i++) {
        show_rows(all[i], tokenizer);
        yoke_dataset_free(all[i]);
    }
    yoke_config_free(config);
    yoke_options_free(options);
    return 0;
}
