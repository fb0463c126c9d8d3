/* Log-probabilities and hidden states agree with the logits, and so do the gradients that come back
 * through each. The Python tests hold the logits to PyTorch's. */
#include <math.h>

#include "base/counter_random.h"
#include "testing.h"
#include "weights/model.h"
#include "yoke/yoke.h"

/* The first of two micro-batches has more targets than one chunk of logits does. */
enum { ROWS = 60, LENGTH = 24, TOKENS = ROWS * LENGTH, CLASSES = 19, WIDTH = 16 };
enum { MOST_VALUES = 768, MOST_WEIGHTS = 16384 };

typedef struct {
    const char *config, *task;
    const char *output_layer; /* the scope of its weight, and of its bias if `has_bias` */
    bool has_bias;
} architecture;

static const architecture decoder = {
    .config = "\"model_type\": \"llama\", \"intermediate_size\": 24, \"attention_dropout\": 0.2",
    .task = "clm",
    .output_layer = "lm_head"};
static const architecture seq2seq = {
    .config = "\"model_type\": \"mt5\", \"d_ff\": 24, \"d_kv\": 8, \"tie_word_embeddings\": false",
    .task = "seq2seq",
    .output_layer = "lm_head"};
#define BERT                                                                    \
    "\"model_type\": \"bert\", \"intermediate_size\": 24, \"num_labels\": 19, " \
    "\"max_position_embeddings\": 24, \"classifier_dropout\": 0"
static const architecture tagger = {
    .config = BERT, .task = "token-classification", .output_layer = "classifier", .has_bias = true};
static const architecture classifier = {
    .config = BERT, .task = "classification", .output_layer = "classifier"};

/* One forward, and one step of SGD on `grads`. */
typedef struct {
    const architecture *model;
    const char *ranks;
    yoke_output output;
    bool all_tokens;
    float grads[TOKENS * CLASSES];

    yoke_options *options;
    yoke_config *config;
    yoke_dataset *data;

    float values[TOKENS * CLASSES];
    float moves[MOST_WEIGHTS]; /* of the weights below the output layer */
} run;

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

/* From -0.25 to 0.25. */
static float some_value(const char *name, size_t index)
{
    uint64_t key = index;
    for (const char *c = name; *c; c++)
        key = yk_random_fold(key, (uint64_t)*c);
    return (float)(key % 1001) / 2000 - 0.25f;
}

static int32_t id_at(size_t token)
{
    return (int32_t)(2 + yk_random_fold(1, token) % (CLASSES - 2));
}

static int supply(const char *tensor, size_t count, const float **values, void *user)
{
    static _Thread_local float room[MOST_VALUES];
    (void)user;
    if (count > MOST_VALUES)
        return yoke_fail(YOKE_EINVALID, "a tensor is too large for this test");
    for (size_t i = 0; i < count; i++)
        room[i] = some_value(tensor, i);
    *values = room;
    return YOKE_OK;
}

static int read_moves(run *r, const yoke_model *model)
{
    size_t used = 0;
    for (size_t i = 0; i < model->catalog.tensors.count; i++) {
        const yk_tensor_info *info = &model->catalog.tensors.items[i].info;
        size_t count = (size_t)yk_tensor_info_count(info);
        float values[MOST_VALUES] = {0};
        if (strstr(info->name, r->model->output_layer) || strstr(info->name, "pooler"))
            continue;
        YK_TRY(yoke_model_read_tensor(model, info->name, count, values));
        for (size_t k = 0; k < count && used < MOST_WEIGHTS && yoke_rank() == 0; k++)
            r->moves[used++] = values[k] - some_value(info->name, k);
    }
    return YOKE_OK;
}

static int take_step(run *r, yoke_trainer *trainer)
{
    yoke_trainer_configure_forward(trainer, &(yoke_forward_settings){.output = r->output,
                                                                     .values = r->values,
                                                                     .all_tokens = r->all_tokens});
    YK_TRY(yoke_trainer_forward(trainer, r->data, NULL, ROWS, NULL));
    yoke_trainer_configure_backward(
        trainer,
        &(yoke_backward_settings){.reduction = YOKE_SUM, .weight = 0.5, .grads = r->grads});
    YK_TRY(yoke_trainer_backward(trainer));
    return yoke_trainer_step(trainer, 1);
}

static int run_rank(void *user)
{
    run *r = user;
    yoke_model *model;
    yoke_trainer *trainer;
    YK_TRY(yoke_model_load(&model, NULL, r->config, r->options));
    int status = yoke_trainer_new(&trainer, model, r->options);
    if (!status)
        status = take_step(r, trainer);
    if (!status)
        status = read_moves(r, model);
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    return status;
}

static void launch(run *r)
{
    char config[400];
    snprintf(config, sizeof config,
             "{%s, \"vocab_size\": %d, \"hidden_size\": %d, \"num_attention_heads\": 2, "
             "\"num_hidden_layers\": 2}",
             r->model->config, CLASSES, WIDTH);
    const char *arguments[] = {"--use_cpu",
                               "--optim=sgd",
                               "--max_grad_norm=0",
                               "--label_smoothing_factor=0.1",
                               "--micro_batch_tokens=1200",
                               "--device_map=auto",
                               "--num_processes",
                               r->ranks,
                               "--task",
                               r->model->task};
    assert_ok(yoke_options_new(&r->options));
    assert_ok(yoke_options_parse(r->options, NULL, YK_COUNT(arguments), arguments));
    assert_ok(yoke_config_parse(&r->config, config, r->options));
    assert_ok(yoke_dataset_new(&r->data));
    for (size_t row = 0; row < ROWS; row++) {
        int32_t ids[LENGTH];
        for (size_t i = 0; i < LENGTH; i++)
            ids[i] = id_at(row * LENGTH + i);
        const yoke_example example = {.input_ids = ids,
                                      .count = LENGTH,
                                      .labels = ids,
                                      .label_count = r->model == &classifier ? 1 : LENGTH};
        assert_ok(yoke_dataset_add_example(r->data, &example));
    }
    const yoke_model_source source = {.supply = supply};
    yoke_config_set_source(r->config, &source);
    assert_ok(yoke_launch(r->options, run_rank, NULL, r));
    yoke_dataset_free(r->data);
    yoke_config_free(r->config);
    yoke_options_free(r->options);
}

static run *new_run(const architecture *model, const char *ranks, yoke_output output)
{
    run *r = calloc(1, sizeof *r);
    assert_non_null(r);
    r->model = model;
    r->ranks = ranks;
    r->output = output;
    return r;
}

static void assert_same_moves(const run *found, const run *wanted)
{
    double error = 0, size = 0;
    for (size_t i = 0; i < MOST_WEIGHTS; i++) {
        error += pow(found->moves[i] - wanted->moves[i], 2);
        size += pow(wanted->moves[i], 2);
    }
    assert_true(size > 1e-2 && sqrt(error / size) < 1e-5);
}

/* A decoder's token predicts the next id, and the other models' labels are the ids themselves. */
static void check_log_probs(const architecture *model, const char *ranks)
{
    run *logits = new_run(model, ranks, YOKE_LOGITS);
    run *log_probs = new_run(model, ranks, YOKE_LOG_PROBS);
    const size_t shift = model == &decoder, per_row = LENGTH - shift;
    for (size_t target = 0; target < ROWS * per_row; target++)
        log_probs->grads[target] = some_value("gradient", target);
    launch(log_probs);
    launch(logits);
    for (size_t target = 0; target < ROWS * per_row; target++) {
        const float *row = logits->values + target * CLASSES;
        const int32_t label = id_at(target / per_row * LENGTH + target % per_row + shift);
        double sum = 0;
        for (int c = 0; c < CLASSES; c++)
            sum += exp((double)row[c]);
        assert_true(fabs(log_probs->values[target] - (row[label] - log(sum))) < 1e-5);
        for (int c = 0; c < CLASSES; c++)
            logits->grads[target * CLASSES + (size_t)c] =
                log_probs->grads[target] * (float)((c == label) - exp((double)row[c]) / sum);
    }
    launch(logits);
    assert_same_moves(log_probs, logits);
    free(logits);
    free(log_probs);
}

TEST(log_probs_are_the_log_softmax_at_the_labels)
{
    check_log_probs(&decoder, "1");
    check_log_probs(&tagger, "1");
    check_log_probs(&seq2seq, "2");
}

/* `reference` has the same base model, and a head that is one linear layer at every token. */
static void check_hidden_states(const architecture *model, const architecture *reference,
                                const char *ranks)
{
    run *logits = new_run(reference, ranks, YOKE_LOGITS);
    run *hidden = new_run(model, ranks, YOKE_HIDDEN_STATES);
    char weight_name[32], bias_name[32];
    snprintf(weight_name, sizeof weight_name, "%s.weight", reference->output_layer);
    snprintf(bias_name, sizeof bias_name, "%s.bias", reference->output_layer);
    float weight[CLASSES * WIDTH];
    for (size_t i = 0; i < YK_COUNT(weight); i++)
        weight[i] = some_value(weight_name, i);
    for (size_t i = 0; i < YK_COUNT(logits->grads); i++) {
        logits->grads[i] = some_value("gradient", i);
        for (size_t col = 0; col < WIDTH; col++)
            hidden->grads[i / CLASSES * WIDTH + col] +=
                logits->grads[i] * weight[i % CLASSES * WIDTH + col];
    }
    logits->all_tokens = true;
    launch(logits);
    launch(hidden);
    for (size_t i = 0; i < YK_COUNT(logits->values); i++) {
        double logit = reference->has_bias ? some_value(bias_name, i % CLASSES) : 0;
        for (size_t col = 0; col < WIDTH; col++)
            logit += hidden->values[i / CLASSES * WIDTH + col] * weight[i % CLASSES * WIDTH + col];
        assert_true(fabs(logit - logits->values[i]) < 1e-5);
    }
    assert_same_moves(hidden, logits);
    free(logits);
    free(hidden);
}

TEST(hidden_states_are_the_output_layers_input)
{
    check_hidden_states(&decoder, &decoder, "1");
    check_hidden_states(&seq2seq, &seq2seq, "2");
    check_hidden_states(&classifier, &tagger, "1");
    check_hidden_states(&classifier, &tagger, "4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(log_probs_are_the_log_softmax_at_the_labels),
        cmocka_unit_test(hidden_states_are_the_output_layers_input),
    };
    setenv("OMP_NUM_THREADS", "1", 1); /* tiny models gain nothing from more */
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
