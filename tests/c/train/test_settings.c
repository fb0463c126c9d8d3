/* The settings of steps.h: outputs and their gradients, reductions, and ways of giving rows. */
#include <math.h>

#include "base/counter_random.h"
#include "base/file.h"
#include "comm/comm.h"
#include "testing.h"
#include "weights/model.h"
#include "yoke/yoke.h"

enum { ROWS = 5, VOCABULARY = 19, WIDTH = 16, MOST_TENSORS = 32 };
enum { TOKENS = 3 + 6 + 9 + 12 + 15, TARGETS = TOKENS - ROWS };

#define WATCHED "transformer.h.0.mlp.c_fc.bias"
enum { WATCHED_SIZE = 4 * WIDTH };

/* A job's ranks are threads, and share it. cmocka's asserts belong to one thread, so jobs of
 * several ranks only return codes. */
typedef struct job job;
struct job {
    int (*work)(job *, yoke_model *, yoke_trainer *);
    yoke_options *options;
    yoke_config *config;
    yoke_dataset *data;

    float values[TOKENS * VOCABULARY], grads[TOKENS * VOCABULARY];
    double loss, forward_loss, grad_norm;
    int64_t tokens;
    float watched[WATCHED_SIZE]; /* a tensor, after the work */
    bool overlaps[2];
};

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

static int32_t token_at(size_t row, size_t position)
{
    return (int32_t)(yk_random_fold(row, position) % VOCABULARY);
}

static size_t length_of(size_t row)
{
    return 3 + 3 * row;
}

static int work_and_note(job *j, yoke_model *model, yoke_trainer *trainer)
{
    const yoke_trainer_state *state = yoke_trainer_get_state(trainer);
    YK_TRY(j->work(j, model, trainer));
    if (yoke_rank() > 0)
        return yoke_model_read_tensor(model, WATCHED, WATCHED_SIZE, NULL);
    j->loss = state->loss;
    j->grad_norm = state->grad_norm;
    j->tokens = state->tokens;
    return yoke_model_read_tensor(model, WATCHED, WATCHED_SIZE, j->watched);
}

static int run_rank(void *user)
{
    job *j = user;
    yoke_model *model;
    yoke_trainer *trainer;
    YK_TRY(yoke_model_load(&model, NULL, j->config, j->options));
    int status = yoke_trainer_new(&trainer, model, j->options);
    if (!status)
        status = work_and_note(j, model, trainer);
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    return status;
}

/* With SGD and no clipping, a weight's change shows its gradient. */
static void launch(job *j, const char *folder, const char *ranks, const char *option)
{
    const char config[] = "{\"model_type\": \"gpt2\", \"vocab_size\": 19, \"n_positions\": 20,"
                          " \"n_embd\": 16, \"n_head\": 2, \"n_layer\": 2,"
                          " \"initializer_range\": 0.3}";
    const char *arguments[] = {"--use_cpu",
                               "--dropout=0.3",
                               "--optim=sgd",
                               "--max_grad_norm=0",
                               "--max_steps=2",
                               "--global_batch_size=5",
                               "--learning_rate=1",
                               "--num_processes",
                               ranks,
                               option};
    YK_AUTO_FREE char *path = yk_path_join(folder, "config.json");
    assert_ok(yk_write_file(path, config, strlen(config)));
    assert_ok(yoke_options_new(&j->options));
    assert_ok(yoke_options_parse(j->options, NULL, YK_COUNT(arguments), arguments));
    assert_ok(yoke_options_set(j->options, "train_sampling_strategy", "sequential"));
    assert_ok(yoke_config_load(&j->config, folder, j->options));
    assert_ok(yoke_dataset_new(&j->data));
    for (size_t row = 0; row < ROWS; row++) {
        int32_t ids[TOKENS];
        for (size_t i = 0; i < length_of(row); i++)
            ids[i] = token_at(row, i);
        assert_ok(yoke_dataset_add(j->data, ids, length_of(row), NULL, 0));
    }
    assert_ok(yoke_launch(j->options, run_rank, NULL, j));
    yoke_dataset_free(j->data);
    yoke_config_free(j->config);
    yoke_options_free(j->options);
}

#define WHOLE "--micro_batch_tokens=100"
#define IN_PARTS "--micro_batch_tokens=16"

static void assert_same_step(const job *found, const job *wanted)
{
    assert_true(wanted->grad_norm > 0);
    assert_float_equal(found->loss, wanted->loss, 1e-5);
    assert_float_equal(found->grad_norm / wanted->grad_norm, 1, 1e-5);
    assert_int_equal(found->tokens, wanted->tokens);
    for (size_t i = 0; i < WATCHED_SIZE; i++)
        assert_float_equal(found->watched[i], wanted->watched[i], 1e-5);
}

static int forward(job *j, yoke_trainer *trainer, yoke_forward_settings settings, double *loss)
{
    yoke_trainer_configure_forward(trainer, &settings);
    return yoke_trainer_forward(trainer, j->data, NULL, ROWS, loss);
}

static int backward(yoke_trainer *trainer, yoke_backward_settings settings)
{
    yoke_trainer_configure_backward(trainer, &settings);
    return yoke_trainer_backward(trainer);
}

static int plain_step(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    YK_TRY(yoke_trainer_forward(trainer, j->data, NULL, ROWS, NULL));
    YK_TRY(yoke_trainer_backward(trainer));
    return yoke_trainer_step(trainer, 1);
}

static int step_by_batch_mean(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    YK_TRY(forward(j, trainer, (yoke_forward_settings){.splits_rows = true}, NULL));
    YK_TRY(backward(trainer, (yoke_backward_settings){.reduction = YOKE_BATCH_MEAN, .weight = 1}));
    return yoke_trainer_step(trainer, 1);
}

/* Rank 0 turns the outputs into a mean loss and its gradient, as a script would. */
static int step_by_outputs(job *j, yoke_trainer *trainer, yoke_output output, double (*loss)(job *))
{
    int64_t places[ROWS];
    double forward_loss;
    YK_TRY(yoke_trainer_reserve_places(trainer, ROWS, places));
    for (int i = 1; i < ROWS; i++)
        places[i] = places[0] + i;
    const yoke_forward_settings settings = {.output = output,
                                            .values = j->values,
                                            .all_tokens = output == YOKE_LOGITS,
                                            .splits_rows = true,
                                            .is_local = true,
                                            .places = places};
    YK_TRY(forward(j, trainer, settings, &forward_loss));
    double own_loss = 0;
    if (yoke_rank() == 0) {
        j->forward_loss = forward_loss;
        own_loss = loss(j);
    }
    YK_TRY(yoke_barrier());
    YK_TRY(backward(trainer, (yoke_backward_settings){.is_last = true,
                                                      .reduction = YOKE_BATCH_MEAN,
                                                      .weight = 1,
                                                      .grads = j->grads}));
    YK_TRY(yoke_trainer_set_loss(trainer, own_loss));
    return yoke_trainer_step(trainer, 1);
}

static double loss_of_log_probs(job *j)
{
    double sum = 0;
    for (int i = 0; i < TARGETS; i++) {
        sum -= j->values[i];
        j->grads[i] = -1.0f / TARGETS;
    }
    return sum / TARGETS;
}

static double loss_of_logits(job *j)
{
    double sum = 0;
    size_t at = 0;
    for (size_t row = 0; row < ROWS; row++, at += VOCABULARY) { /* the last token has no label */
        for (size_t i = 1; i < length_of(row); i++, at += VOCABULARY) {
            const float *logits = j->values + at;
            double total = 0;
            for (int k = 0; k < VOCABULARY; k++)
                total += exp((double)logits[k]);
            for (int k = 0; k < VOCABULARY; k++)
                j->grads[at + (size_t)k] =
                    (float)((exp((double)logits[k]) / total - (k == token_at(row, i))) / TARGETS);
            sum += log(total) - logits[token_at(row, i)];
        }
    }
    return sum / TARGETS;
}

static int step_by_log_probs(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    return step_by_outputs(j, trainer, YOKE_LOG_PROBS, loss_of_log_probs);
}

static int step_by_logits(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    return step_by_outputs(j, trainer, YOKE_LOGITS, loss_of_logits);
}

static void a_loss_of_ones_own_gives_the_built_in_step_on_any_ranks(void **state)
{
    int (*const works[])(job *, yoke_model *, yoke_trainer *) = {step_by_batch_mean,
                                                                 step_by_log_probs, step_by_logits};
    const char *ways[][2] = {{"1", WHOLE},
                             {"1", IN_PARTS},
                             {"3", "--zero_stage=0"},
                             {"2", "--zero_stage=3"},
                             {"2", "--device_map=auto"}};
    job wanted = {.work = plain_step};
    launch(&wanted, *state, "1", WHOLE);
    for (size_t work = 0; work < YK_COUNT(works); work++) {
        for (size_t way = 0; way < YK_COUNT(ways); way++) {
            job j = {.work = works[work]};
            launch(&j, *state, ways[way][0], ways[way][1]);
            assert_same_step(&j, &wanted);
            if (j.work == step_by_log_probs)
                assert_float_equal(j.forward_loss, wanted.loss, 1e-5);
            if (j.work == step_by_logits)
                assert_true(isnan(j.forward_loss));
        }
    }
}

/* The output layer is the embedding, so the host can finish the model. */
static int step_by_hidden_states(job *j, yoke_model *model, yoke_trainer *trainer)
{
    float table[VOCABULARY * WIDTH], states[TOKENS * WIDTH], grads[TOKENS * WIDTH] = {0};
    const yoke_forward_settings settings = {.output = YOKE_HIDDEN_STATES, .values = states};
    int64_t counts[ROWS], width;
    assert_ok(yoke_count_outputs(model, j->data, NULL, counts, NULL));
    assert_int_equal(counts[1], length_of(1) - 1);
    assert_ok(yoke_count_outputs(model, j->data, &settings, counts, &width));
    assert_int_equal(counts[1], length_of(1));
    assert_int_equal(width, WIDTH);

    assert_ok(yoke_model_read_tensor(model, "transformer.wte.weight", YK_COUNT(table), table));
    assert_ok(forward(j, trainer, settings, NULL));
    for (int i = 0; i < TOKENS * VOCABULARY; i++)
        for (int k = 0; k < WIDTH; k++)
            j->values[i] += states[i / VOCABULARY * WIDTH + k] * table[i % VOCABULARY * WIDTH + k];
    assert_ok(yoke_trainer_set_loss(trainer, loss_of_logits(j)));
    for (int i = 0; i < TOKENS * VOCABULARY; i++)
        for (int k = 0; k < WIDTH; k++)
            grads[i / VOCABULARY * WIDTH + k] += j->grads[i] * table[i % VOCABULARY * WIDTH + k];
    assert_ok(backward(
        trainer, (yoke_backward_settings){.reduction = YOKE_SUM, .weight = 1, .grads = grads}));
    return yoke_trainer_step(trainer, 1);
}

static void hidden_states_carry_the_loss_and_its_gradient(void **state)
{
    job wanted = {.work = plain_step};
    launch(&wanted, *state, "1", WHOLE);
    for (int in_parts = 0; in_parts <= 1; in_parts++) {
        job j = {.work = step_by_hidden_states};
        launch(&j, *state, "1", in_parts ? IN_PARTS : WHOLE);
        j.grad_norm = wanted.grad_norm; /* it lacks the output layer's part, which the host has */
        assert_same_step(&j, &wanted);
    }
}

/* The other replicas make no forward and no backward. */
static int step_on_replica_0(job *j, yoke_model *model, yoke_trainer *trainer)
{
    const int64_t places[ROWS] = {0, 1, 2, 3, 4};
    if (yoke_model_replica(model) == 0) {
        YK_TRY(forward(j, trainer, (yoke_forward_settings){.places = places}, NULL));
        YK_TRY(backward(trainer, (yoke_backward_settings){.is_last = true,
                                                          .reduction = YOKE_SUM,
                                                          .weight = 1.0 / TARGETS}));
    }
    YK_TRY(yoke_trainer_set_loss(trainer, j->forward_loss));
    return yoke_trainer_step(trainer, 1);
}

static void a_replica_without_rows_can_skip_a_summed_backward(void **state)
{
    job wanted = {.work = plain_step};
    launch(&wanted, *state, "1", WHOLE);
    job j = {.work = step_on_replica_0, .forward_loss = wanted.loss};
    launch(&j, *state, "2", "--zero_stage=1");
    assert_same_step(&j, &wanted);
}

static int train_on_dataset(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    return yoke_trainer_train(trainer, j->data, NULL);
}

static int feed_in_two_parts(yoke_trainer *trainer, int64_t epoch, int64_t step, void *user)
{
    const size_t rows[ROWS] = {0, 1, 2, 3, 4};
    const job *j = user;
    (void)epoch, (void)step;
    for (size_t first = 0; first < ROWS; first += 3) {
        yoke_trainer_configure_forward(trainer, &(yoke_forward_settings){.splits_rows = true});
        YK_TRY(yoke_trainer_forward(trainer, j->data, rows + first, YK_MIN(3, ROWS - first), NULL));
        YK_TRY(yoke_trainer_backward(trainer));
    }
    return YOKE_OK;
}

static int train_on_feed(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    yoke_trainer_set_feed(trainer, &(yoke_feed){.rows = ROWS, .run = feed_in_two_parts, .user = j});
    return yoke_trainer_train(trainer, NULL, NULL);
}

static void a_feed_that_accumulates_gives_the_loops_steps(void **state)
{
    job wanted = {.work = train_on_dataset}, fed = {.work = train_on_feed};
    launch(&wanted, *state, "1", WHOLE);
    launch(&fed, *state, "2", "--zero_stage=0");
    assert_same_step(&fed, &wanted);
}

/* Each rank puts this in front of its device's kernel. A collective's ticket counts those that were
 * started before it, so the tickets of the two blocks show whether any sync began between them. */
static _Thread_local struct {
    const yk_backend *real;
    yk_comm *comm;
    yk_ticket last;
    bool overlaps;
    int calls;
} spy;

static void spy_on_attention(yk_device *device, const yk_attention_backward_args *args)
{
    static _Thread_local float nothing;
    const yk_collective sum = {
        .kind = YK_SUM_ALL, .data = &nothing, .count = 1, .dtype = YK_F32, .owner = YK_EVEN_PARTS};
    const yk_ticket ticket = yk_comm_start(spy.comm, sum);
    if (spy.calls++ % 2)
        spy.overlaps = ticket > spy.last + 1;
    spy.last = ticket;
    spy.real->attention_backward(device, args);
}

/* Notes whether the first and the second backward of a step overlap the gradient sync. */
static int accumulate_twice(job *j, yoke_trainer *trainer, bool wants_loss, bool marks_last)
{
    const yoke_forward_settings split = {.splits_rows = true};
    double loss;
    YK_TRY(forward(j, trainer, split, wants_loss ? &loss : NULL));
    YK_TRY(yoke_trainer_backward(trainer));
    YK_TRY(forward(j, trainer, split, wants_loss ? &loss : NULL));
    const bool first_overlaps = spy.overlaps || spy.calls != 2;
    YK_TRY(backward(trainer, (yoke_backward_settings){.is_last = marks_last}));
    YK_TRY(yoke_trainer_step(trainer, 1));
    if (yoke_rank() == 0) {
        j->overlaps[0] = first_overlaps;
        j->overlaps[1] = spy.overlaps && spy.calls == 4;
    }
    return YOKE_OK;
}

static int spy_on(job *j, yoke_model *model, yoke_trainer *trainer, bool wants_loss,
                  bool marks_last)
{
    yk_backend spying = *model->device->backend;
    spying.attention_backward = spy_on_attention;
    spy.real = model->device->backend;
    spy.comm = model->parallel->replica_comm;
    spy.calls = 0;
    model->device->backend = &spying;
    int status = accumulate_twice(j, trainer, wants_loss, marks_last);
    model->device->backend = spy.real;
    return status;
}

static int three_plain_calls(job *j, yoke_model *model, yoke_trainer *trainer)
{
    return spy_on(j, model, trainer, false, false);
}

static int with_losses(job *j, yoke_model *model, yoke_trainer *trainer)
{
    return spy_on(j, model, trainer, true, false);
}

static int with_losses_and_mark(job *j, yoke_model *model, yoke_trainer *trainer)
{
    return spy_on(j, model, trainer, true, true);
}

static void the_last_backward_overlaps_the_gradient_sync(void **state)
{
    job deferred = {.work = three_plain_calls}, marked = {.work = with_losses_and_mark};
    job unknown = {.work = with_losses};
    launch(&deferred, *state, "2", "--zero_stage=0");
    launch(&marked, *state, "2", "--zero_stage=1");
    launch(&unknown, *state, "2", "--zero_stage=0");
    assert_true(!deferred.overlaps[0] && deferred.overlaps[1]);
    assert_true(!marked.overlaps[0] && marked.overlaps[1]);
    assert_true(!unknown.overlaps[0] && !unknown.overlaps[1]);
    assert_same_step(&deferred, &unknown);
    assert_same_step(&marked, &unknown);
}

/* An evaluation runs the backward that waits, and a discard forgets it. */
static int step_with_detours(job *j, yoke_model *model, yoke_trainer *trainer)
{
    const yoke_forward_settings split = {.splits_rows = true};
    double norms[MOST_TENSORS], norm, squares = 0;
    YK_TRY(forward(j, trainer, split, NULL));
    YK_TRY(yoke_trainer_backward(trainer));
    YK_TRY(yoke_trainer_discard(trainer));
    YK_TRY(forward(j, trainer, split, NULL));
    YK_TRY(yoke_trainer_backward(trainer));
    YK_TRY(yoke_trainer_evaluate(trainer, j->data, NULL));
    YK_TRY(yoke_trainer_clip(trainer, 0.5, &norm));
    YK_TRY(yoke_trainer_grad_norms(trainer, norms));
    for (size_t i = 0; i < model->catalog.tensors.count; i++)
        squares += norms[i] * norms[i];
    if (!(fabs(sqrt(squares) - 0.5) < 1e-5))
        return yk_fail(YOKE_EINVALID, "the tensors' norms make %g", sqrt(squares));
    return yoke_trainer_step(trainer, norm / 0.5);
}

static void a_backward_that_waits_survives_other_calls(void **state)
{
    job wanted = {.work = plain_step}, j = {.work = step_with_detours};
    launch(&wanted, *state, "1", WHOLE);
    launch(&j, *state, "2", "--zero_stage=1");
    assert_same_step(&j, &wanted);
}

static int count_evaluations(yoke_trainer *trainer, yoke_event event, void *user)
{
    (void)trainer;
    *(int *)user += event == YOKE_ON_EVALUATE;
    return YOKE_OK;
}

static int evaluate_both_ways(job *j, yoke_model *model, yoke_trainer *trainer)
{
    int events = 0;
    double unlogged, logged;
    char *trainer_state;
    (void)model;
    assert_ok(yoke_trainer_add_callback(trainer, count_evaluations, &events, NULL));
    yoke_trainer_configure_evaluation(trainer, &(yoke_evaluation_settings){.is_unlogged = true});
    assert_ok(yoke_trainer_evaluate(trainer, j->data, &unlogged));
    assert_int_equal(events, 0);
    assert_ok(yoke_trainer_evaluate(trainer, j->data, &logged));
    assert_int_equal(events, 1);
    assert_true(logged == unlogged);

    assert_ok(yoke_trainer_get_trainer_state(trainer, &trainer_state));
    json_auto_t *all = json_loads(trainer_state, 0, NULL);
    const json_t *log = json_object_get(all, "log_history");
    assert_int_equal(json_array_size(log), 1);
    assert_true(json_real_value(json_object_get(json_array_get(log, 0), "eval_loss")) == logged);
    yoke_free(trainer_state);
    return YOKE_OK;
}

static void settings_last_for_one_call(void **state)
{
    launch(&(job){.work = evaluate_both_ways}, *state, "1", WHOLE);
}

static int step_after_misuse(job *j, yoke_model *model, yoke_trainer *trainer)
{
    const int64_t places[ROWS] = {0, 1, -2, 3, 4};
    const yoke_backward_settings from_grads = {.reduction = YOKE_SUM, .grads = j->grads};
    const yoke_forward_settings whole = {.output = YOKE_LOGITS, .all_tokens = true};
    assert_fails(forward(j, trainer, (yoke_forward_settings){.values = j->values}, NULL),
                 YOKE_EINVALID, "set its `output`");
    assert_fails(forward(j, trainer, (yoke_forward_settings){.places = places}, NULL),
                 YOKE_EINVALID, "row 2: its place is -2");
    assert_ok(forward(j, trainer, (yoke_forward_settings){.without_backward = true}, NULL));
    assert_fails(yoke_trainer_backward(trainer), YOKE_EINVALID, "yoke_trainer_forward");
    assert_ok(forward(j, trainer, whole, NULL));
    assert_fails(yoke_trainer_backward(trainer), YOKE_EINVALID, "has no loss");
    assert_fails(backward(trainer, (yoke_backward_settings){.grads = j->grads}), YOKE_EINVALID,
                 "need the reduction");
    assert_ok(forward(j, trainer, (yoke_forward_settings){0}, NULL));
    assert_fails(backward(trainer, from_grads), YOKE_EINVALID, "set the forward's `output`");

    assert_ok(yoke_trainer_backward(trainer));
    assert_ok(forward(j, trainer, whole, NULL));
    assert_fails(backward(trainer, from_grads), YOKE_EINVALID, "cannot mix");
    assert_ok(forward(j, trainer, (yoke_forward_settings){0}, NULL));
    assert_ok(backward(trainer, (yoke_backward_settings){.is_last = true}));
    assert_ok(forward(j, trainer, (yoke_forward_settings){0}, NULL));
    assert_fails(yoke_trainer_backward(trainer), YOKE_EINVALID, "its last backward");
    assert_ok(yoke_trainer_discard(trainer));

    assert_fails(yoke_trainer_train(trainer, NULL, NULL), YOKE_EINVALID, "a dataset and a feed");
    assert_fails(yoke_trainer_set_hyperparameter(trainer, "beta1", 0.5), YOKE_EINVALID, "beta1");
    return plain_step(j, model, trainer);
}

static void settings_that_cannot_work_are_refused_and_harm_nothing(void **state)
{
    job wanted = {.work = plain_step}, j = {.work = step_after_misuse};
    launch(&wanted, *state, "1", WHOLE);
    launch(&j, *state, "1", WHOLE);
    assert_same_step(&j, &wanted);
}

TEST(a_metrics_name_says_which_way_is_better)
{
    const struct {
        const char *name;
        bool is_greater_better;
    } metrics[] = {{"loss", false}, {"eval_news_loss", false}, {"news_perplexity", false},
                   {"mse", false},  {"eval_accuracy", true},   {"lossless", true}};
    yoke_options *options;
    assert_ok(yoke_options_new(&options));
    for (size_t i = 0; i < YK_COUNT(metrics); i++) {
        assert_ok(yoke_options_set(options, "metric_for_best_model", metrics[i].name));
        assert_int_equal(yoke_greater_is_better(options), metrics[i].is_greater_better);
    }
    assert_ok(yoke_options_set(options, "greater_is_better", "false"));
    assert_false(yoke_greater_is_better(options));
    yoke_options_free(options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(a_loss_of_ones_own_gives_the_built_in_step_on_any_ranks),
        test_in_folder(hidden_states_carry_the_loss_and_its_gradient),
        test_in_folder(a_replica_without_rows_can_skip_a_summed_backward),
        test_in_folder(a_feed_that_accumulates_gives_the_loops_steps),
        test_in_folder(the_last_backward_overlaps_the_gradient_sync),
        test_in_folder(a_backward_that_waits_survives_other_calls),
        test_in_folder(settings_last_for_one_call),
        test_in_folder(settings_that_cannot_work_are_refused_and_harm_nothing),
        cmocka_unit_test(a_metrics_name_says_which_way_is_better),
    };
    setenv("OMP_NUM_THREADS", "1", 1); /* tiny models gain nothing from more */
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
