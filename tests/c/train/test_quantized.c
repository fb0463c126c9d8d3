/* Quantized weights that ranks have divided among them, beside those that no device holds. */
#include "base/file.h"
#include "testing.h"
#include "yoke/yoke.h"

enum { QKV_VALUES = 40 * 120, DOWN_VALUES = 160 * 40 };

typedef struct {
    yoke_options *options;
    yoke_config *config;
    float qkv[QKV_VALUES], down[DOWN_VALUES];
} job;

/* A random GPT-2, whose adapter has random values too. */
static void start(job *j, const char *folder, const char *width, const char *ranks, const char *way)
{
    static const yoke_model_source source = {.name = "tiny"};
    const char *arguments[] = {"--use_cpu",
                               "--use_peft",
                               "--init_lora_weights=false",
                               "--use_bnb_nested_quant",
                               "--llm_int8_skip_modules=c_fc",
                               "--output_dir",
                               folder,
                               width,
                               ranks,
                               way};
    assert_ok(yoke_options_new(&j->options));
    assert_ok(
        yoke_options_parse(j->options, NULL, sizeof arguments / sizeof *arguments, arguments));
    assert_ok(yoke_config_parse(&j->config,
                                "{\"model_type\": \"gpt2\", \"vocab_size\": 19, \"n_embd\": 40,"
                                " \"n_head\": 2, \"n_layer\": 3, \"dtype\": \"bfloat16\"}",
                                j->options));
    yoke_config_set_source(j->config, &source);
}

static void finish(const job *j)
{
    yoke_config_free(j->config);
    yoke_options_free(j->options);
}

static int read_and_save(void *user)
{
    job *j = user;
    yoke_model *model;
    YK_TRY(yoke_model_load(&model, NULL, j->config, j->options));
    const bool reads = yoke_rank() == yoke_rank_count() - 1;
    int status = yoke_model_read_tensor(model, "transformer.h.0.attn.c_attn.weight", QKV_VALUES,
                                        reads ? j->qkv : NULL);
    if (!status)
        status = yoke_model_read_tensor(model, "transformer.h.2.mlp.c_proj.weight", DOWN_VALUES,
                                        reads ? j->down : NULL);
    if (!status)
        status = yoke_output_dir_save_merged(model, NULL, j->options);
    yoke_model_free(model);
    return status;
}

static void assert_same_weights(const char *first_folder, const char *second_folder)
{
    char *data[2], path[300];
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        snprintf(path, sizeof path, "%s/model.safetensors", i ? second_folder : first_folder);
        assert_ok(yk_read_file(path, &data[i], &sizes[i]));
    }
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(data[0], data[1], sizes[0]);
    free(data[0]);
    free(data[1]);
}

static void compare_strategies(const char *root, const char *width)
{
    static const char *const ways[][2] = {{"--num_processes=1", "--zero_stage=0"},
                                          {"--num_processes=3", "--zero_stage=3"},
                                          {"--num_processes=2", "--device_map=auto"}};
    static job jobs[3], without_device;
    char wanted[256], folder[256];
    snprintf(wanted, sizeof wanted, "%s/wanted", root);
    start(&without_device, wanted, width, ways[0][0], ways[0][1]);
    assert_ok(yoke_output_dir_merge(NULL, without_device.config, NULL, without_device.options));
    finish(&without_device);
    for (int i = 0; i < 3; i++) {
        snprintf(folder, sizeof folder, "%s/%d", root, i);
        start(&jobs[i], folder, width, ways[i][0], ways[i][1]);
        assert_ok(yoke_launch(jobs[i].options, read_and_save, NULL, &jobs[i]));
        finish(&jobs[i]);
        assert_same_weights(folder, wanted);
        assert_memory_equal(jobs[i].qkv, jobs[0].qkv, sizeof jobs[0].qkv);
        assert_memory_equal(jobs[i].down, jobs[0].down, sizeof jobs[0].down);
    }
}

TEST(every_strategy_reads_and_merges_4_bits_alike)
{
    compare_strategies(*state, "--load_in_4bit");
}

TEST(every_strategy_reads_and_merges_8_bits_alike)
{
    compare_strategies(*state, "--load_in_8bit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(every_strategy_reads_and_merges_4_bits_alike),
        test_in_folder(every_strategy_reads_and_merges_8_bits_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
