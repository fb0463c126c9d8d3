/* Ranks from C: loops by hand, callbacks that differ, and calls that do not match. */
#include <math.h>

#include "base/counter_random.h"
#include "base/file.h"
#include "base/memory.h"
#include "testing.h"
#include "yoke/yoke.h"

enum { ROWS = 7, STEPS = 3 };

/* cmocka's asserts belong to one thread, so ranks only return codes. */
typedef struct job job;
struct job {
    yoke_options *options;
    yoke_config *config;
    yoke_dataset *data;
    int (*work)(job *, yoke_model *, yoke_trainer *);
    double losses[STEPS], forward_losses[STEPS];
    _Atomic int64_t steps_made;
};

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

static int run_rank(void *user)
{
    job *j = user;
    yoke_model *model;
    yoke_trainer *trainer;
    YK_TRY(yoke_model_load(&model, NULL, j->config, j->options));
    int status = yoke_trainer_new(&trainer, model, j->options);
    if (!status)
        status = j->work(j, model, trainer);
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    return status;
}

static int launch(job *j, const char *folder, const char *ranks, const char *way)
{
    const char config_text[] = "{\"model_type\": \"gpt2\", \"vocab_size\": 19, \"n_positions\": 40,"
                               " \"n_embd\": 16, \"n_head\": 2, \"n_layer\": 2}";
    const char *arguments[] = {"--use_cpu",
                               "--dropout=0.3",
                               "--micro_batch_tokens=40",
                               "--max_steps=9",
                               "--num_processes",
                               ranks,
                               way};
    YK_AUTO_FREE char *path = yk_path_join(folder, "config.json");
    assert_ok(yk_write_file(path, config_text, strlen(config_text)));
    assert_ok(yoke_options_new(&j->options));
    assert_ok(yoke_options_parse(j->options, NULL, YK_COUNT(arguments), arguments));
    assert_ok(yoke_config_load(&j->config, folder, j->options));
    assert_ok(yoke_dataset_new(&j->data));
    for (size_t row = 0; row < ROWS; row++) {
        int32_t ids[40];
        for (size_t i = 0; i < YK_COUNT(ids); i++)
            ids[i] = (int32_t)(yk_random_fold(row, i) % 19);
        assert_ok(yoke_dataset_add(j->data, ids, 3 + 5 * row, NULL, 0));
    }
    int status = yoke_launch(j->options, run_rank, NULL, j);
    yoke_dataset_free(j->data);
    yoke_config_free(j->config);
    yoke_options_free(j->options);
    return status;
}

static const char *const ways[] = {"--zero_stage=0", "--zero_stage=1", "--zero_stage=2",
                                   "--zero_stage=3", "--device_map=auto"};

static int accumulate(job *j, yoke_model *model, yoke_trainer *trainer, int first, int count,
                      double *loss)
{
    const size_t rows[ROWS] = {0, 1, 2, 3, 4, 5, 6};
    int replica = yoke_model_replica(model), replicas = yoke_model_replica_count(model);
    int start = count * replica / replicas, end = count * (replica + 1) / replicas;
    YK_TRY(
        yoke_trainer_forward(trainer, j->data, rows + first + start, (size_t)(end - start), loss));
    return yoke_trainer_backward(trainer);
}

/* The first part leaves one of three replicas without a row. */
static int loop_by_hand(job *j, yoke_model *model, yoke_trainer *trainer)
{
    for (int step = 0; step < STEPS; step++) {
        double loss;
        YK_TRY(accumulate(j, model, trainer, 0, 2, &loss));
        YK_TRY(accumulate(j, model, trainer, 2, ROWS - 2, NULL));
        YK_TRY(yoke_trainer_step(trainer, 1e-2));
        if (yoke_rank() == yoke_rank_count() - 1) {
            j->forward_losses[step] = loss;
            j->losses[step] = yoke_trainer_get_state(trainer)->loss;
        }
    }
    return YOKE_OK;
}

static void a_loop_by_hand_gives_the_one_rank_losses(void **state)
{
    job alone = {.work = loop_by_hand};
    assert_ok(launch(&alone, *state, "1", ways[0]));
    assert_true(alone.losses[STEPS - 1] < alone.losses[0]);
    for (size_t way = 0; way < YK_COUNT(ways); way++) {
        job three = {.work = loop_by_hand};
        assert_ok(launch(&three, *state, "3", ways[way]));
        for (int step = 0; step < STEPS; step++) {
            assert_true(fabs(three.losses[step] - alone.losses[step]) < 1e-5);
            assert_true(fabs(three.forward_losses[step] - alone.forward_losses[step]) < 1e-5);
        }
    }
}

static int stop_rank_1(yoke_trainer *trainer, yoke_event event, void *user)
{
    (void)user;
    if (yoke_rank() == 1 && event == YOKE_ON_STEP_END && yoke_trainer_get_state(trainer)->step == 2)
        yoke_trainer_get_control(trainer)->should_training_stop = true;
    return YOKE_OK;
}

static int train_until_stopped(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    YK_TRY(yoke_trainer_add_callback(trainer, stop_rank_1, NULL, NULL));
    YK_TRY(yoke_trainer_train(trainer, j->data, NULL));
    j->steps_made += yoke_trainer_get_state(trainer)->step;
    return YOKE_OK;
}

static void one_ranks_flag_steers_all(void **state)
{
    job j = {.work = train_until_stopped};
    assert_ok(launch(&j, *state, "3", ways[1]));
    assert_int_equal(j.steps_made, 3 * 2);
}

static int fail_rank_1(yoke_trainer *trainer, yoke_event event, void *user)
{
    (void)trainer, (void)user;
    return yoke_rank() == 1 && event == YOKE_ON_SUBSTEP_END ? yoke_fail(YOKE_EIO, "no luck")
                                                            : YOKE_OK;
}

static int train_until_failure(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    YK_TRY(yoke_trainer_add_callback(trainer, fail_rank_1, NULL, NULL));
    return yoke_trainer_train(trainer, j->data, NULL);
}

static void a_failure_within_a_step_ends_every_rank(void **state)
{
    for (size_t way = 0; way < YK_COUNT(ways); way++) {
        job j = {.work = train_until_failure};
        assert_int_equal(launch(&j, *state, "2", ways[way]), YOKE_EIO);
        assert_string_equal(yoke_error_last(), "no luck");
    }
}

static int use_model_midway(yoke_trainer *trainer, yoke_event event, void *data)
{
    if (event != YOKE_ON_SUBSTEP_END)
        return YOKE_OK;
    if (yoke_trainer_forward(trainer, data, NULL, 1, NULL) != YOKE_EINVALID)
        return yoke_fail(YOKE_EIO, "a forward replaced the rows of a backward");
    return yoke_trainer_evaluate(trainer, data, NULL);
}

static int train_and_use_model_midway(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    YK_TRY(yoke_trainer_add_callback(trainer, use_model_midway, j->data, NULL));
    return yoke_trainer_train(trainer, j->data, NULL);
}

static void only_a_lone_rank_can_evaluate_between_micro_batches(void **state)
{
    job j = {.work = train_and_use_model_midway};
    assert_ok(launch(&j, *state, "1", ways[0]));
    for (size_t way = 0; way < YK_COUNT(ways); way++) {
        j = (job){.work = train_and_use_model_midway};
        assert_int_not_equal(launch(&j, *state, "2", ways[way]), YOKE_OK);
        assert_non_null(strstr(yoke_error_last(), "in the middle of a backward pass"));
    }
}

static int evaluate_on_rank_0(job *j, yoke_model *model, yoke_trainer *trainer)
{
    (void)model;
    return yoke_rank() == 0 ? yoke_trainer_evaluate(trainer, j->data, NULL) : yoke_barrier();
}

static void calls_that_do_not_match_are_named(void **state)
{
    job j = {.work = evaluate_on_rank_0};
    assert_int_equal(launch(&j, *state, "2", ways[0]), YOKE_ERANK);
    assert_non_null(strstr(yoke_error_last(), "rank 1 is at a barrier"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(a_loop_by_hand_gives_the_one_rank_losses),
        test_in_folder(one_ranks_flag_steers_all),
        test_in_folder(a_failure_within_a_step_ends_every_rank),
        test_in_folder(only_a_lone_rank_can_evaluate_between_micro_batches),
        test_in_folder(calls_that_do_not_match_are_named),
    };
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
