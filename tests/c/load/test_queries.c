/* What the public API tells of a model's files and config. */
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "testing.h"
#include "yoke/hub.h"
#include "yoke/model.h"

#define CONFIG                                                                          \
    "{\"model_type\": \"bert\", \"vocab_size\": 19, \"hidden_size\": 16,"               \
    " \"intermediate_size\": 16, \"num_attention_heads\": 2, \"num_hidden_layers\": 1," \
    " \"max_position_embeddings\": 24, \"id2label\": {\"0\": \"no\", \"1\": \"yes\"},"  \
    " \"architectures\": [\"BertForSequenceClassification\"]}"

TEST(a_model_keeps_its_own_copy_of_the_config)
{
    yoke_options *options;
    yoke_config *config;
    yoke_model *model;
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_set(options, "use_cpu", "true"));
    assert_ok(yoke_config_parse(&config, CONFIG, options));
    assert_ok(yoke_model_load(&model, NULL, config, options));
    yoke_config_free(config);

    const yoke_config *kept = yoke_model_config(model);
    assert_int_equal(yoke_config_max_length(kept), 24);
    assert_string_equal(yoke_config_label(kept, 1), "yes");
    assert_null(yoke_config_label(kept, 2));
    yoke_model_free(model);
    yoke_options_free(options);
}

TEST(a_local_models_file_needs_no_download)
{
    const char *folder = *state;
    json_auto_t *config = json_loads(CONFIG, 0, NULL);
    YK_AUTO_FREE char *wanted = yk_path_join(folder, "config.json");
    char *path;
    assert_ok(yk_json_write(folder, "config.json", config));
    assert_ok(yoke_hub_download(&path, folder, "config.json", NULL));
    assert_string_equal(path, wanted);
    yoke_free(path);
    assert_fails(yoke_hub_download(&path, folder, "vocab.txt", NULL), YOKE_ENOTFOUND, "vocab.txt");
    assert_null(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_keeps_its_own_copy_of_the_config),
        test_in_folder(a_local_models_file_needs_no_download),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
