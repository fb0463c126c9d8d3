/* How a caller may steer an update, on any ranks: clip and go on, clip by value, set rates, shift a
 * schedule-free optimizer's weights, and scale NEFTune's noise. */
#include <math.h>

#include "base/counter_random.h"
#include "base/file.h"
#include "base/memory.h"
#include "testing.h"
#include "yoke/yoke.h"

enum { ROWS = 6, VOCABULARY = 19, WIDTH = 16, SQUARE = WIDTH * WIDTH };

#define LAYER "model.layers.1.self_attn."

/* A table that both ends of a pipeline share, a vector, and two tensors of one parameter. */
static const struct {
    const char *name;
    size_t first, count;
} watched[] = {
    {LAYER "q_proj.weight", 0, SQUARE},
    {LAYER "k_proj.weight", SQUARE, SQUARE},
    {"model.norm.weight", (size_t)2 * SQUARE, WIDTH},
    {"model.embed_tokens.weight", (size_t)2 * SQUARE + WIDTH, (size_t)VOCABULARY *WIDTH},
};
enum { WATCHED = 2 * SQUARE + WIDTH + VOCABULARY * WIDTH };

typedef struct {
    const char *ranks, *option;
} way;

static const way alone = {"1", "--zero_stage=0"};
static const way ways[] = {
    {"1", "--micro_batch_tokens=9"}, {"1", "--zero_stage=0"}, {"2", "--zero_stage=0"},
    {"3", "--zero_stage=1"},         {"2", "--zero_stage=2"}, {"2", "--zero_stage=3"},
    {"2", "--device_map=auto"},
};

/* A job's ranks are threads, and share it. cmocka's asserts belong to one thread, so jobs only
 * return codes. */
typedef struct job job;
struct job {
    int (*work)(job *, yoke_trainer *);
    const char *optim;
    double bound; /* for the work */

    yoke_options *options;
    yoke_config *config;
    yoke_dataset *data;

    float start[WATCHED], change[WATCHED];
    yoke_trainer_state state;
    double norm;
};

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

static int read_watched(yoke_model *model, float *values)
{
    for (size_t i = 0; i < YK_COUNT(watched); i++)
        YK_TRY(yoke_model_read_tensor(model, watched[i].name, watched[i].count,
                                      yoke_rank() == 0 ? values + watched[i].first : NULL));
    return YOKE_OK;
}

static int work_and_note(job *j, yoke_model *model, yoke_trainer *trainer)
{
    YK_TRY(read_watched(model, j->start));
    YK_TRY(j->work(j, trainer));
    YK_TRY(read_watched(model, j->change));
    if (yoke_rank() > 0)
        return YOKE_OK;
    for (size_t i = 0; i < WATCHED; i++)
        j->change[i] -= j->start[i];
    j->state = *yoke_trainer_get_state(trainer);
    return YOKE_OK;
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

/* With SGD, as by default, a weight's change shows its gradient. */
static void launch(job *j, const char *folder, way how)
{
    const char config[] = "{\"model_type\": \"llama\", \"vocab_size\": 19, \"hidden_size\": 16,"
                          " \"intermediate_size\": 24, \"num_attention_heads\": 2,"
                          " \"num_hidden_layers\": 2, \"max_position_embeddings\": 20,"
                          " \"tie_word_embeddings\": true, \"initializer_range\": 0.3}";
    const char *arguments[] = {"--use_cpu",
                               "--max_grad_norm=0",
                               "--max_steps=2",
                               "--optim",
                               j->optim ? j->optim : "sgd",
                               "--num_processes",
                               how.ranks,
                               how.option};
    YK_AUTO_FREE char *path = yk_path_join(folder, "config.json");
    assert_ok(yk_write_file(path, config, strlen(config)));
    assert_ok(yoke_options_new(&j->options));
    assert_ok(yoke_options_parse(j->options, NULL, YK_COUNT(arguments), arguments));
    assert_ok(yoke_config_load(&j->config, folder, j->options));
    assert_ok(yoke_dataset_new(&j->data));
    for (size_t row = 0; row < ROWS; row++) {
        int32_t ids[ROWS + 3];
        for (size_t i = 0; i < row + 3; i++)
            ids[i] = (int32_t)(yk_random_fold(row, i) % VOCABULARY);
        assert_ok(yoke_dataset_add(j->data, ids, row + 3, NULL, 0));
    }
    assert_ok(yoke_launch(j->options, run_rank, NULL, j));
    yoke_dataset_free(j->data);
    yoke_config_free(j->config);
    yoke_options_free(j->options);
}

/* Adds the gradient of the mean loss of one half of the rows. */
static int add_half(job *j, yoke_trainer *trainer, size_t half)
{
    const size_t rows[] = {3 * half, 3 * half + 1, 3 * half + 2};
    double loss;
    yoke_trainer_configure_forward(trainer, &(yoke_forward_settings){.splits_rows = true});
    YK_TRY(yoke_trainer_forward(trainer, j->data, rows, YK_COUNT(rows), &loss));
    yoke_trainer_configure_backward(
        trainer, &(yoke_backward_settings){.reduction = YOKE_BATCH_MEAN, .weight = 1});
    return yoke_trainer_backward(trainer);
}

static int step_on_first_half(job *j, yoke_trainer *trainer)
{
    YK_TRY(add_half(j, trainer, 0));
    return yoke_trainer_step(trainer, 1);
}

static int step_on_second_half(job *j, yoke_trainer *trainer)
{
    YK_TRY(add_half(j, trainer, 1));
    return yoke_trainer_step(trainer, 1);
}

static int clip_between_halves(job *j, yoke_trainer *trainer)
{
    double norm;
    YK_TRY(add_half(j, trainer, 0));
    YK_TRY(yoke_trainer_clip(trainer, j->bound, &norm));
    return step_on_second_half(j, trainer);
}

static void a_backward_adds_to_the_clipped_sum(void **state)
{
    job first = {.work = step_on_first_half}, second = {.work = step_on_second_half};
    launch(&first, *state, alone);
    launch(&second, *state, alone);
    for (size_t w = 0; w < YK_COUNT(ways); w++) {
        job j = {.work = clip_between_halves, .bound = first.state.grad_norm / 4};
        launch(&j, *state, ways[w]);
        for (size_t i = 0; i < WATCHED; i++)
            assert_float_equal(j.change[i], first.change[i] / 4 + second.change[i], 1e-5);
        assert_int_equal(j.state.rows, ROWS);
        assert_int_equal(j.state.tokens, first.state.tokens + second.state.tokens);
        assert_float_equal(j.state.loss, first.state.loss + second.state.loss, 1e-5);
    }
}

/* It halves the gradient by its norm, clips its values, and measures it again. */
static int clip_values(job *j, yoke_trainer *trainer)
{
    double norm;
    YK_TRY(add_half(j, trainer, 0));
    YK_TRY(yoke_trainer_clip(trainer, j->bound, &norm));
    YK_TRY(yoke_trainer_clip_values(trainer, 0.02));
    YK_TRY(yoke_trainer_clip(trainer, INFINITY, &norm));
    if (yoke_rank() == 0)
        j->norm = norm;
    return yoke_trainer_step(trainer, 1);
}

static void values_are_clipped(void **state)
{
    job plain = {.work = step_on_first_half};
    double first_norm = 0;
    launch(&plain, *state, alone);
    for (size_t w = 0; w < YK_COUNT(ways); w++) {
        job j = {.work = clip_values, .bound = plain.state.grad_norm / 2};
        size_t clipped = 0;
        launch(&j, *state, ways[w]);
        for (size_t i = 0; i < WATCHED; i++) {
            assert_float_equal(j.change[i], fmin(fmax(plain.change[i] / 2, -0.02), 0.02), 1e-5);
            clipped += fabsf(plain.change[i] / 2) > 0.02F;
        }
        assert_in_range(clipped, 10, WATCHED - 10);
        first_norm = w ? first_norm : j.norm;
        assert_true(j.norm < 0.9 * j.bound);
        assert_float_equal(j.norm, first_norm, 1e-5);
    }
}

static int step_with_own_rate_for_keys(job *j, yoke_trainer *trainer)
{
    const yoke_rate keys = {LAYER "k_proj.weight", .learning_rate_factor = 0.5,
                            .weight_decay = 0.25};
    YK_TRY(yoke_trainer_set_rates(trainer, &keys, 1));
    return step_on_first_half(j, trainer);
}

static void tensors_of_one_parameter_may_have_different_rates(void **state)
{
    job plain = {.work = step_on_first_half};
    launch(&plain, *state, alone);
    for (size_t w = 0; w < YK_COUNT(ways); w++) {
        job j = {.work = step_with_own_rate_for_keys};
        launch(&j, *state, ways[w]);
        for (size_t i = 0; i < WATCHED; i++) {
            const double keys = 0.5 * (plain.change[i] - 0.25 * j.start[i]);
            const double wanted = i / SQUARE == 1 ? keys : plain.change[i];
            assert_float_equal(j.change[i], wanted, 1e-5);
        }
    }
}

static int step_with_l2_decay(job *j, yoke_trainer *trainer)
{
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "decoupled_weight_decay", 0));
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "weight_decay", 0.25));
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "eps", 0.5));
    return step_on_first_half(j, trainer);
}

static int step_without_bias_correction(job *j, yoke_trainer *trainer)
{
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "correct_bias", 0));
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "eps", 0.5));
    return step_on_first_half(j, trainer);
}

static void adam_has_its_variants(void **state)
{
    job plain = {.work = step_on_first_half};
    job l2 = {.work = step_with_l2_decay, .optim = "adamw_torch"};
    job uncorrected = {.work = step_without_bias_correction, .optim = "adamw_hf"};
    launch(&plain, *state, alone);
    launch(&l2, *state, alone);
    launch(&uncorrected, *state, alone);
    for (size_t i = 0; i < SQUARE; i++) {
        const double grad = -plain.change[i], decayed = grad + 0.25 * plain.start[i];
        assert_float_equal(l2.change[i], -decayed / (fabs(decayed) + 0.5), 1e-5);
        assert_float_equal(uncorrected.change[i], -0.1 * grad / (sqrt(1e-3) * fabs(grad) + 0.5),
                           1e-5);
    }
}

/* With no averaging, the average stays at the first weights, and a shift leads back to them. */
static int step_and_shift(job *j, yoke_trainer *trainer)
{
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "eps", 0.5));
    YK_TRY(yoke_trainer_set_hyperparameter(trainer, "averaging", 0));
    YK_TRY(step_on_first_half(j, trainer));
    YK_TRY(yoke_trainer_shift_weights(trainer, 1 - 1 / 0.9));
    return yoke_trainer_shift_weights(trainer, j->bound);
}

static void schedule_free_weights_shift_to_the_average_and_back(void **state)
{
    job plain = {.work = step_on_first_half};
    launch(&plain, *state, alone);
    for (size_t w = 0; w < YK_COUNT(ways); w++) {
        job average = {.work = step_and_shift, .optim = "schedule_free_adamw"}, back = average;
        back.bound = 1 - 0.9;
        launch(&average, *state, ways[w]);
        launch(&back, *state, ways[w]);
        for (size_t i = 0; i < WATCHED; i++) {
            const double change_of_z = plain.change[i] / (fabsf(plain.change[i]) + 0.5);
            assert_float_equal(average.change[i], 0, 1e-6);
            assert_float_equal(back.change[i], 0.1 * change_of_z, 1e-5);
        }
    }
}

/* The first step's rate is taken back at the last moment, so only the second moves the weights. */
static int give_rates(yoke_trainer *trainer, yoke_event event, void *user)
{
    (void)user;
    if (event == YOKE_ON_STEP_BEGIN)
        return yoke_trainer_set_learning_rate(trainer, 1, 7);
    if (event == YOKE_ON_PRE_OPTIMIZER_STEP && yoke_trainer_get_state(trainer)->step == 0)
        return yoke_trainer_set_learning_rate(trainer, 0, 7);
    return YOKE_OK;
}

static int feed_first_half(yoke_trainer *trainer, int64_t epoch, int64_t step, void *user)
{
    (void)epoch, (void)step;
    return add_half(user, trainer, 0);
}

static int train_at_given_rates(job *j, yoke_trainer *trainer)
{
    yoke_trainer_set_feed(trainer,
                          &(yoke_feed){.steps_per_epoch = 2, .run = feed_first_half, .user = j});
    YK_TRY(yoke_trainer_add_callback(trainer, give_rates, NULL, NULL));
    return yoke_trainer_train(trainer, NULL, NULL);
}

static void the_loop_takes_a_callers_rate(void **state)
{
    job plain = {.work = step_on_first_half}, j = {.work = train_at_given_rates};
    launch(&plain, *state, alone);
    launch(&j, *state, (way){"2", "--zero_stage=1"});
    for (size_t i = 0; i < WATCHED; i++)
        assert_float_equal(j.change[i], plain.change[i], 1e-5);
    assert_true(j.state.learning_rate == 7 && j.state.next_learning_rate == 7);
}

static int step_on_all_rows(job *j, yoke_trainer *trainer)
{
    yoke_trainer_configure_forward(trainer, &(yoke_forward_settings){.splits_rows = true});
    YK_TRY(yoke_trainer_forward(trainer, j->data, NULL, ROWS, NULL));
    YK_TRY(yoke_trainer_backward(trainer));
    return yoke_trainer_step(trainer, 1);
}

static int step_row_by_row(job *j, yoke_trainer *trainer)
{
    YK_TRY(yoke_trainer_set_padded_length(trainer, (int64_t)j->bound, 0));
    for (size_t row = 0; row < ROWS; row++) {
        YK_TRY(yoke_trainer_forward(trainer, j->data, &row, 1, NULL));
        YK_TRY(yoke_trainer_backward(trainer));
    }
    return yoke_trainer_step(trainer, 1);
}

/* Four times the longest row's length halves the noise. */
static void a_padded_length_scales_the_noise_of_every_forward(void **state)
{
    job whole = {.work = step_on_all_rows};
    job in_parts = {.work = step_row_by_row, .bound = 4 * (ROWS + 2)};
    launch(&whole, *state, (way){"2", "--neftune_noise_alpha=3"});
    launch(&in_parts, *state, (way){"1", "--neftune_noise_alpha=6"});
    for (size_t i = 0; i < WATCHED; i++)
        assert_float_equal(in_parts.change[i], whole.change[i], 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(a_backward_adds_to_the_clipped_sum),
        test_in_folder(values_are_clipped),
        test_in_folder(tensors_of_one_parameter_may_have_different_rates),
        test_in_folder(adam_has_its_variants),
        test_in_folder(schedule_free_weights_shift_to_the_average_and_back),
        test_in_folder(the_loop_takes_a_callers_rate),
        test_in_folder(a_padded_length_scales_the_noise_of_every_forward),
    };
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
