/* After its attention, the last block works only at the targets, and copies nothing where nearly
 * every token is one. Work is counted at the back end's kernels. */
#include "runtime/executor.h"
#include "testing.h"
#include "yoke/yoke.h"

enum { PADDED_VOCABULARY = 64, WIDTH = 16, INNER = 24, LENGTH = 41 };
enum { SQUARE = WIDTH * WIDTH, MLP_MATRIX = WIDTH * INNER };

static const struct {
    const char *config, *task;
    int64_t weights; /* that multiply a token between the last attention and the output layer */
} models[] = {
    {"\"model_type\": \"gpt2\", \"n_inner\": 24", "--task=clm", SQUARE + 2 * MLP_MATRIX},
    {"\"model_type\": \"llama\", \"intermediate_size\": 24", "--task=clm", SQUARE + 3 * MLP_MATRIX},
    {"\"model_type\": \"bert\", \"intermediate_size\": 24", "--task=mlm",
     2 * SQUARE + 2 * MLP_MATRIX},
    {"\"model_type\": \"t5\", \"d_ff\": 24, \"d_kv\": 8", "--task=seq2seq",
     SQUARE + 2 * MLP_MATRIX},
};

typedef struct {
    int64_t matmul_flops, gathers;
    int64_t reported_flops; /* which the log gets; these include attention's */
} work;

static const yk_backend *real;
static work counted;

static void counted_matmul(yk_device *device, const yk_matmul_args *args)
{
    counted.matmul_flops += 2 * args->m * args->n * args->k;
    real->matmul(device, args);
}

static void counted_gather(yk_device *device, const yk_gather_args *args)
{
    counted.gathers++;
    real->gather(device, args);
}

/* One row's forward and backward pass. Its tokens from the second on lack `gaps` labels. */
static work train_on_row(yk_executor *executor, float *grads, int gaps)
{
    int32_t ids[LENGTH], labels[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        ids[i] = 2 + i;
        labels[i] = i >= 1 && i <= gaps ? YOKE_NO_LABEL : ids[i];
    }
    const yk_row row = {.ids = ids, .labels = labels, .length = LENGTH, .label_count = LENGTH};
    counted = (work){0};
    yk_pack_row(&executor->packer, row, 0, false);
    assert_ok(yk_executor_forward(executor, (yk_tape_mode){.grads = grads}, NULL));
    assert_ok(yk_executor_backward(executor, 1, NULL, false));
    counted.reported_flops = (int64_t)yk_executor_take_flops(executor);
    return counted;
}

static void check_model(yoke_model *model, int64_t weights, bool recomputes)
{
    const int64_t decoder_tokens = model->config->shape.encoder_blocks ? LENGTH : 0;
    const yk_micro_batching batching = {.limits = {.rows = 1,
                                                   .tokens = LENGTH,
                                                   .decoder_tokens = decoder_tokens,
                                                   .targets = LENGTH,
                                                   .longest = LENGTH,
                                                   .decoder_longest = decoder_tokens},
                                        .recomputes = recomputes};
    yk_executor executor;
    assert_ok(yk_executor_open(&executor, model, YK_TRAINING, batching));
    float *grads = test_calloc((size_t)model->parallel->layout.grad_size, sizeof *grads);
    real = model->device->backend;
    yk_backend counting = *real;
    counting.matmul = counted_matmul;
    counting.matmul_add = NULL;
    counting.gather = counted_gather;
    model->device->backend = &counting;

    const work all = train_on_row(&executor, grads, 0);
    const work nearly_all = train_on_row(&executor, grads, 2);
    assert_int_equal(nearly_all.gathers, all.gathers);
    for (int gaps = 5; gaps < LENGTH; gaps += 17) {
        const work few = train_on_row(&executor, grads, gaps);
        /* A multiply and an add, going forward and for each of two gradients. */
        const int64_t spared = (weights + (int64_t)PADDED_VOCABULARY * WIDTH) * 6 * gaps;
        assert_int_equal(all.reported_flops - few.reported_flops, spared);
        assert_true(few.gathers > all.gathers);
        if (recomputes)
            assert_true(all.matmul_flops - few.matmul_flops > spared);
        else
            assert_int_equal(all.matmul_flops - few.matmul_flops, spared);
    }
    model->device->backend = real;
    test_free(grads);
    yk_executor_close(&executor);
}

TEST(a_token_without_a_label_costs_nothing_after_the_last_attention)
{
    for (size_t i = 0; i < YK_COUNT(models); i++) {
        char text[256];
        snprintf(text, sizeof text,
                 "{%s, \"vocab_size\": 50, \"hidden_size\": %d, \"num_attention_heads\": 2, "
                 "\"num_hidden_layers\": 2, \"decoder_start_token_id\": 0}",
                 models[i].config, WIDTH);
        const char *arguments[] = {"--use_cpu", "--do_train", models[i].task};
        yoke_options *options;
        yoke_config *config;
        yoke_model *model;
        assert_ok(yoke_options_new(&options));
        assert_ok(yoke_options_parse(options, NULL, (int)YK_COUNT(arguments), arguments));
        assert_ok(yoke_config_parse(&config, text, options));
        assert_ok(yoke_model_load(&model, NULL, config, options));
        check_model(model, models[i].weights, false);
        check_model(model, models[i].weights, true);
        yoke_model_free(model);
        yoke_config_free(config);
        yoke_options_free(options);
    }
}

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_without_a_label_costs_nothing_after_the_last_attention),
    };
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
