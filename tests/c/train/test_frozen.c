/* Freezing parameters changes no other parameter's gradient, and spares the frozen layers' backward
 * pass, on every strategy. Work is counted at the back end's kernels. */
#include <math.h>

#include "base/counter_random.h"
#include "runtime/executor.h"
#include "testing.h"
#include "yoke/yoke.h"

enum { VOCABULARY = 19, WIDTH = 16, LONGEST = 24, MOST_TENSORS = 280, MOST_VALUES = 768 };

typedef enum { LANGUAGE_MODEL, CLASSIFIER, SEQ2SEQ } task_kind;

typedef struct {
    const char *config; /* without its braces and the shared keys */
    task_kind task;
    const char *option;
} architecture;

#define LLAMA_SIZES "\"intermediate_size\": 24, \"num_key_value_heads\": 1, \"head_dim\": 8, "
#define T5_SIZES "\"d_ff\": 24, \"d_kv\": 8, \"relative_attention_num_buckets\": 8, "

static const architecture architectures[] = {
    {"\"model_type\": \"gpt2\", \"n_positions\": 24, \"n_inner\": 24", LANGUAGE_MODEL,
     "--task=clm"},
    {LLAMA_SIZES "\"model_type\": \"qwen3\", \"attention_bias\": true", LANGUAGE_MODEL,
     "--task=clm"},
    {LLAMA_SIZES "\"model_type\": \"llama\"", LANGUAGE_MODEL, "--use_peft"},
    {"\"model_type\": \"bert\", \"intermediate_size\": 24, \"max_position_embeddings\": 24",
     CLASSIFIER, "--task=classification"},
    {"\"model_type\": \"distilbert\", \"hidden_dim\": 24, \"max_position_embeddings\": 24",
     LANGUAGE_MODEL, "--task=mlm"},
    {T5_SIZES "\"model_type\": \"mt5\", \"tie_word_embeddings\": false", SEQ2SEQ, "--task=seq2seq"},
    {T5_SIZES "\"model_type\": \"t5\"", SEQ2SEQ, "--use_peft"},
};
enum { QWEN3 = 1, LLAMA_LORA, BERT, T5_LORA = 6 };

static const struct {
    const char *ranks, *option;
} strategies[] = {{"1", "--zero_stage=0"}, {"2", "--zero_stage=0"}, {"2", "--zero_stage=1"},
                  {"2", "--zero_stage=2"}, {"2", "--zero_stage=3"}, {"3", "--device_map=auto"}};
enum { PIPELINE = 5 };

static const char *const precisions[] = {"--fp32", "--bf16", "--fp16"};

/* What one rank's kernels did. */
typedef struct {
    int64_t flops, attention_backwards;
    int64_t key_grads; /* the attention backwards that made them */
    int64_t copies;    /* ZeRO stage 3 makes one for each all-gather */
    int64_t received;  /* uploads of the residual stream's size, from another stage */
} work;

typedef struct {
    work forward, step;
    size_t scoring_bytes, training_bytes;
} rank_cost;

typedef struct {
    const architecture *model;
    int blocks, strategy, precision;
    bool recomputes;
    bool overlaps; /* gradient sync with the backward pass */
} setup;

/* One training run. cmocka's asserts belong to one thread, so ranks only fill in the results. */
typedef struct run run;
struct run {
    setup setup;
    const char *frozen[MOST_TENSORS];
    size_t frozen_count;
    int (*body)(run *, yoke_model *, yoke_trainer *);

    yoke_options *options;
    yoke_config *config;
    yoke_dataset *data;

    size_t tensor_count;
    struct {
        char name[96];
        size_t param, count; /* tensors of one parameter can only be frozen together */
        int section;         /* the first that reads it */
        bool is_frozen;
        float values[MOST_VALUES];
    } tensors[MOST_TENSORS];
    double loss;
    rank_cost costs[3];
};

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

/* Every dtype holds these exactly, so a frozen matrix loses nothing by having no fp32 copy. */
static void fill_first_values(const char *tensor, size_t count, float *values)
{
    uint64_t key = 0;
    for (const char *c = tensor; *c; c++)
        key = yk_random_fold(key, (uint64_t)*c);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(yk_random_fold(key, i) % 65) / 128 - 0.25f;
}

static int supply(const char *tensor, size_t count, const float **values, void *user)
{
    static _Thread_local float room[MOST_VALUES];
    (void)user;
    if (count > MOST_VALUES)
        return yoke_fail(YOKE_EINVALID, "a tensor is too large for this test");
    fill_first_values(tensor, count, room);
    *values = room;
    return YOKE_OK;
}

static int run_rank(void *user)
{
    run *r = user;
    yoke_model *model;
    yoke_trainer *trainer;
    YK_TRY(yoke_model_load(&model, NULL, r->config, r->options));
    int status = yoke_trainer_new(&trainer, model, r->options);
    if (!status)
        status = r->body(r, model, trainer);
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    return status;
}

static void add_example(run *r, size_t number, size_t length)
{
    int32_t ids[LONGEST], label = (int32_t)number % 2;
    for (size_t i = 0; i < length; i++)
        ids[i] = (int32_t)(2 + yk_random_fold(number, i) % (VOCABULARY - 2));
    const task_kind task = r->setup.model->task;
    const yoke_example example = {.input_ids = ids,
                                  .count = length,
                                  .labels = task == CLASSIFIER ? &label : ids,
                                  .label_count = task == CLASSIFIER ? 1
                                                 : task == SEQ2SEQ  ? length - 2
                                                                    : length};
    assert_ok(yoke_dataset_add_example(r->data, &example));
}

/* `lengths` ends with 0. */
static void launch(run *r, const size_t *lengths)
{
    char config[512];
    snprintf(config, sizeof config,
             "{%s, \"vocab_size\": %d, \"hidden_size\": %d, \"num_attention_heads\": 2, "
             "\"num_hidden_layers\": %d}",
             r->setup.model->config, VOCABULARY, WIDTH, r->setup.blocks);
    const char *arguments[] = {"--use_cpu",
                               "--optim=sgd",
                               "--max_grad_norm=0",
                               "--dropout=0.2",
                               "--micro_batch_tokens=48",
                               "--num_processes",
                               strategies[r->setup.strategy].ranks,
                               strategies[r->setup.strategy].option,
                               precisions[r->setup.precision],
                               "--gradient_checkpointing",
                               r->setup.recomputes ? "true" : "false",
                               r->setup.model->option,
                               "--lora_target_modules=all-linear",
                               "--lora_r=4"};
    bool has_lora = strcmp(r->setup.model->option, "--use_peft") == 0;
    assert_ok(yoke_options_new(&r->options));
    assert_ok(yoke_options_parse(r->options, NULL, (int)YK_COUNT(arguments) - (has_lora ? 0 : 2),
                                 arguments));
    assert_ok(yoke_config_parse(&r->config, config, r->options));
    assert_ok(yoke_dataset_new(&r->data));
    for (size_t i = 0; lengths[i]; i++)
        add_example(r, i, lengths[i]);
    const yoke_model_source source = {
        .name = "random", .supply = supply, .frozen = r->frozen, .frozen_count = r->frozen_count};
    yoke_config_set_source(r->config, &source);
    assert_ok(yoke_launch(r->options, run_rank, NULL, r));
    yoke_dataset_free(r->data);
    yoke_config_free(r->config);
    yoke_options_free(r->options);
}

/* The replicas take the examples in turn. */
static int take_step(run *r, yoke_model *model, yoke_trainer *trainer, double rate)
{
    size_t rows[LONGEST], count = 0;
    for (size_t i = (size_t)yoke_model_replica(model); i < yoke_dataset_size(r->data);
         i += (size_t)yoke_model_replica_count(model))
        rows[count++] = i;
    YK_TRY(yoke_trainer_forward(trainer, r->data, rows, count, NULL));
    yoke_trainer_configure_backward(trainer,
                                    &(yoke_backward_settings){.is_last = r->setup.overlaps});
    YK_TRY(yoke_trainer_backward(trainer));
    return yoke_trainer_step(trainer, rate);
}

static int read_tensors(run *r, const yoke_model *model)
{
    if (model->catalog.tensors.count > MOST_TENSORS)
        return yoke_fail(YOKE_EINVALID, "the model has too many tensors for this test");
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_hub_tensor *tensor = &model->catalog.tensors.items[i];
        size_t count = (size_t)yk_tensor_info_count(&tensor->info);
        YK_TRY(yoke_model_read_tensor(model, tensor->info.name, count,
                                      yoke_rank() == 0 ? r->tensors[i].values : NULL));
        if (yoke_rank() > 0)
            continue;
        snprintf(r->tensors[i].name, sizeof r->tensors[i].name, "%s", tensor->info.name);
        r->tensors[i].param = tensor->param->index;
        r->tensors[i].count = count;
        r->tensors[i].section = tensor->param->first_section;
        r->tensors[i].is_frozen = tensor->param->frozen;
        r->tensor_count = i + 1;
    }
    return YOKE_OK;
}

/* The first step leaves stale gradients behind. The second subtracts its gradient from each weight.
 */
static int subtract_gradient(run *r, yoke_model *model, yoke_trainer *trainer)
{
    YK_TRY(take_step(r, model, trainer, 0));
    YK_TRY(take_step(r, model, trainer, 1));
    if (yoke_rank() == 0)
        r->loss = yoke_trainer_get_state(trainer)->loss;
    return read_tensors(r, model);
}

static run *new_run(setup settings, int (*body)(run *, yoke_model *, yoke_trainer *))
{
    run *r = calloc(1, sizeof *r);
    assert_non_null(r);
    r->setup = settings;
    r->body = body;
    return r;
}

static uint64_t below(uint64_t *seed, uint64_t limit)
{
    *seed = yk_random_fold(*seed, 1);
    return *seed % limit;
}

/* Trains one parameter for certain, none below its section, and a random share of the others. */
static void freeze_at_random(run *part, const run *whole, uint64_t *seed)
{
    size_t certain;
    do
        certain = below(seed, whole->tensor_count);
    while (whole->tensors[certain].is_frozen);
    const uint64_t trained_quarters = below(seed, 4), key = below(seed, UINT64_MAX);
    for (size_t i = 0; i < whole->tensor_count; i++) {
        size_t param = whole->tensors[i].param;
        bool is_trained = param == whole->tensors[certain].param ||
                          (whole->tensors[i].section >= whole->tensors[certain].section &&
                           yk_random_fold(key, param) % 4 < trained_quarters);
        if (!is_trained)
            part->frozen[part->frozen_count++] = whole->tensors[i].name;
    }
}

/* A pipeline's cuts follow the memory, and move the order in which stages sum a shared weight. */
static void assert_same_updates(const run *part, const run *whole)
{
    const float tolerance = part->setup.strategy == PIPELINE ? 1e-6f : 0;
    bool has_moved = false;
    for (size_t i = 0; i < whole->tensor_count; i++) {
        float first[MOST_VALUES] = {0};
        fill_first_values(whole->tensors[i].name, whole->tensors[i].count, first);
        for (size_t k = 0; k < whole->tensors[i].count; k++) {
            float wanted = part->tensors[i].is_frozen ? first[k] : whole->tensors[i].values[k];
            has_moved |= whole->tensors[i].values[k] != first[k];
            if (!(fabsf(part->tensors[i].values[k] - wanted) <= tolerance))
                fail_msg("%s[%zu] is %g, not %g, with %s %s and %zu frozen", whole->tensors[i].name,
                         k, part->tensors[i].values[k], wanted,
                         strategies[part->setup.strategy].option, precisions[part->setup.precision],
                         part->frozen_count);
        }
    }
    assert_true(has_moved);
    assert_true(part->loss == whole->loss);
}

TEST(any_trained_subset_gets_the_gradients_of_the_whole)
{
    enum { SUBSETS = 4 };
    const size_t lengths[] = {24, 5, 17, 20, 9, 23, 12, 21, 19, 0};
    uint64_t seed = 0;
    for (size_t model = 0; model < YK_COUNT(architectures); model++) {
        for (int strategy = 0; strategy < (int)YK_COUNT(strategies); strategy++) {
            const setup settings = {.model = &architectures[model],
                                    .blocks = 2,
                                    .strategy = strategy,
                                    .precision = ((int)model + strategy) % 3,
                                    .recomputes = below(&seed, 2),
                                    .overlaps = model % 2};
            run *whole = new_run(settings, subtract_gradient);
            launch(whole, lengths);
            for (int subset = 0; subset < SUBSETS; subset++) {
                run *part = new_run(settings, subtract_gradient);
                freeze_at_random(part, whole, &seed);
                launch(part, lengths);
                assert_same_updates(part, whole);
                free(part);
            }
            free(whole);
        }
    }
}

/* Each rank is a thread, and puts these in front of its device's kernels. */
static _Thread_local const yk_backend *real;
static _Thread_local work counted;

static void count_flops(const yk_matmul_args *args)
{
    counted.flops += 2 * args->m * args->n * args->k;
}

static void counted_matmul(yk_device *device, const yk_matmul_args *args)
{
    count_flops(args);
    real->matmul(device, args);
}

static void counted_matmul_add(yk_device *device, const yk_matmul_add_args *args)
{
    count_flops(&args->matmul);
    real->matmul_add(device, args);
}

static void counted_attention_backward(yk_device *device, const yk_attention_backward_args *args)
{
    counted.attention_backwards++;
    counted.key_grads += args->k_grad.data != NULL;
    real->attention_backward(device, args);
}

static void counted_copy(yk_device *device, const yk_copy_args *args)
{
    counted.copies += args->rows == 1;
    real->copy(device, args);
}

static void counted_upload(yk_device *device, void *memory, const void *host, size_t size)
{
    counted.received += size % (sizeof(float) * LONGEST * WIDTH) == 0;
    real->upload(device, memory, host, size);
}

static int count_work(run *r, yoke_model *model, yoke_trainer *trainer, rank_cost *cost)
{
    double loss;
    counted = (work){0};
    YK_TRY(yoke_trainer_evaluate(trainer, r->data, &loss));
    cost->forward = counted;
    counted = (work){0};
    YK_TRY(take_step(r, model, trainer, 0));
    cost->step = counted;
    return YOKE_OK;
}

static int measure_cost(run *r, yoke_model *model, yoke_trainer *trainer)
{
    rank_cost *cost = &r->costs[yoke_rank()];
    real = model->device->backend;
    yk_backend counting = *real;
    counting.matmul = counted_matmul;
    counting.matmul_add = real->matmul_add ? counted_matmul_add : NULL;
    counting.attention_backward = counted_attention_backward;
    counting.copy = counted_copy;
    counting.upload = counted_upload;
    model->device->backend = &counting;
    int status = count_work(r, model, trainer, cost);
    model->device->backend = real;
    YK_TRY(status);

    const int64_t tokens = 256, decoder_tokens = r->setup.model->task == SEQ2SEQ ? tokens : 0;
    const yk_micro_batching batching = {
        .limits = {.rows = 16,
                   .tokens = tokens,
                   .decoder_tokens = decoder_tokens,
                   .targets = r->setup.model->task == CLASSIFIER ? 16 : tokens,
                   .longest = LONGEST,
                   .decoder_longest = decoder_tokens ? LONGEST : 0},
        .recomputes = r->setup.recomputes};
    YK_TRY(yk_executor_measure(model, YK_SCORING, batching, &cost->scoring_bytes));
    YK_TRY(yk_executor_measure(model, YK_TRAINING, batching, &cost->training_bytes));
    return read_tensors(r, model);
}

/* What a step takes beyond a forward pass, over all ranks. */
static work extra_work(const run *r)
{
    work sum = {0};
    for (size_t i = 0; i < YK_COUNT(r->costs); i++) {
        const rank_cost *cost = &r->costs[i];
        sum.flops += cost->step.flops - cost->forward.flops;
        sum.attention_backwards += cost->step.attention_backwards;
        sum.copies += cost->step.copies - cost->forward.copies;
    }
    return sum;
}

/* Trains the tensors whose names contain `trained`. Each of two replicas gets one example. */
static run *cost_of(setup settings, const char *trained)
{
    const size_t lengths[] = {LONGEST, LONGEST, 0};
    run *part = new_run(settings, measure_cost);
    settings.strategy = 0;
    run *whole = new_run(settings, measure_cost);
    launch(whole, lengths);
    for (size_t i = 0; i < whole->tensor_count; i++)
        if (!strstr(whole->tensors[i].name, trained))
            part->frozen[part->frozen_count++] = whole->tensors[i].name;
    launch(part, lengths);
    free(whole);
    return part;
}

static run *cost_of_top_block(setup settings, int blocks, const char *prefix)
{
    char trained[32];
    snprintf(trained, sizeof trained, "%s.%d.", prefix, blocks - 1);
    settings.blocks = blocks;
    return cost_of(settings, trained);
}

TEST(the_top_block_costs_the_same_at_any_depth)
{
    const struct {
        int model;
        const char *blocks;
        int64_t attentions; /* in a block */
    } cases[] = {{LLAMA_LORA, "layers", 1}, {BERT, "layer", 1}, {T5_LORA, "decoder.block", 2}};
    for (size_t i = 0; i < YK_COUNT(cases); i++) {
        for (int strategy = 0; strategy < (int)YK_COUNT(strategies); strategy++) {
            const setup settings = {.model = &architectures[cases[i].model],
                                    .strategy = strategy,
                                    .precision = ((int)i + strategy) % 3,
                                    .recomputes = ((int)i + strategy) % 2};
            run *shallow = cost_of_top_block(settings, 3, cases[i].blocks);
            run *deep = cost_of_top_block(settings, 5, cases[i].blocks);
            const int64_t micro_batches = strategy == 0 || strategy == PIPELINE ? 1 : 2;
            const work extra = extra_work(deep);
            assert_true(extra.flops > 0);
            assert_int_equal(extra.flops, extra_work(shallow).flops);
            assert_int_equal(extra.copies, extra_work(shallow).copies);
            assert_int_equal(extra.attention_backwards, extra_work(shallow).attention_backwards);
            assert_in_range(extra.attention_backwards, micro_batches * cases[i].attentions,
                            2 * cases[i].attentions);
            /* The arena's gaps differ a little with the depth. */
            assert_true(deep->costs[0].training_bytes <=
                        shallow->costs[0].training_bytes * 11 / 10);
            free(shallow);
            free(deep);
        }
    }
}

TEST(a_trained_head_costs_a_forward_pass_and_its_own_gradient)
{
    for (int strategy = 0; strategy < (int)YK_COUNT(strategies); strategy++) {
        for (int recomputes = 0; recomputes <= 1; recomputes++) {
            const setup settings = {.model = &architectures[QWEN3],
                                    .blocks = 3,
                                    .strategy = strategy,
                                    .precision = (strategy + recomputes) % 3,
                                    .recomputes = recomputes};
            run *r = cost_of(settings, "lm_head");
            const int64_t targets = (int64_t)2 * (LONGEST - 1), padded_vocabulary = 64;
            assert_int_equal(extra_work(r).flops, 2 * targets * padded_vocabulary * WIDTH);
            assert_int_equal(extra_work(r).attention_backwards, 0);
            for (size_t rank = 0; rank < YK_COUNT(r->costs); rank++)
                assert_in_range(r->costs[rank].training_bytes, r->costs[rank].scoring_bytes,
                                r->costs[rank].scoring_bytes * 21 / 20);
            free(r);
        }
    }
}

TEST(frozen_keys_of_a_frozen_encoder_get_no_gradient)
{
    const setup settings = {.model = &architectures[T5_LORA], .blocks = 2};
    run *queries = cost_of(settings, "decoder.block.1.layer.1.EncDecAttention.q");
    run *values = cost_of(settings, "decoder.block.1.layer.1.EncDecAttention.v");
    const int64_t micro_batches = 2;
    assert_int_equal(queries->costs[0].step.attention_backwards, micro_batches);
    assert_int_equal(queries->costs[0].step.key_grads, 0);
    assert_int_equal(values->costs[0].step.key_grads, micro_batches);
    free(queries);
    free(values);
}

TEST(frozen_stages_get_no_gradient_and_keep_nothing)
{
    const setup settings = {.model = &architectures[BERT], .blocks = 6, .strategy = PIPELINE};
    run *frozen = cost_of(settings, "classifier"), *trained = cost_of(settings, "embeddings");
    for (int stage = 0; stage < 2; stage++) {
        const rank_cost *cost = &frozen->costs[stage];
        assert_int_equal(cost->training_bytes, cost->scoring_bytes);
        assert_int_equal(cost->step.flops, cost->forward.flops);
    }
    assert_int_equal(frozen->costs[0].step.received, 0);
    assert_true(trained->costs[0].step.received > 0);
    assert_true(trained->costs[1].training_bytes > 2 * trained->costs[1].scoring_bytes);
    free(frozen);
    free(trained);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_trained_subset_gets_the_gradients_of_the_whole),
        cmocka_unit_test(the_top_block_costs_the_same_at_any_depth),
        cmocka_unit_test(a_trained_head_costs_a_forward_pass_and_its_own_gradient),
        cmocka_unit_test(frozen_keys_of_a_frozen_encoder_get_no_gradient),
        cmocka_unit_test(frozen_stages_get_no_gradient_and_keep_nothing),
    };
    setenv("OMP_NUM_THREADS", "1", 1); /* tiny models gain nothing from more */
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
