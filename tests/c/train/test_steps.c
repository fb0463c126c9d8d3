/* Driving a trainer from C: steps by hand, callbacks, and gradients with dropout on. */
#include <math.h>

#include "base/counter_random.h"
#include "base/file.h"
#include "step/private.h"
#include "testing.h"
#include "train/trainer.h"

enum { ROWS = 6, STEPS = 4 };

typedef struct {
    yoke_model *model;
    yoke_trainer *trainer;
    yoke_dataset *data;
    const yoke_trainer_state *state;
} setup;

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

static setup set_up(const char *folder, const char *micro_batch_tokens)
{
    const char config_text[] = "{\"model_type\": \"gpt2\", \"vocab_size\": 19, \"n_positions\": 30,"
                               " \"n_embd\": 16, \"n_head\": 2, \"n_layer\": 2,"
                               " \"initializer_range\": 0.3}";
    const char *arguments[] = {"--use_cpu",
                               "--max_steps=4",
                               "--dropout=0.3",
                               "--learning_rate=1e-2",
                               "--logging_steps=2",
                               "--train_sampling_strategy=sequential",
                               "--micro_batch_tokens",
                               micro_batch_tokens};
    YK_AUTO_FREE char *path = yk_path_join(folder, "config.json");
    yoke_options *options;
    yoke_config *config;
    setup s;
    assert_ok(yk_write_file(path, config_text, strlen(config_text)));
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_parse(options, NULL, YK_COUNT(arguments), arguments));
    assert_ok(yoke_config_load(&config, folder, options));
    assert_ok(yoke_model_load(&s.model, NULL, config, options));
    assert_ok(yoke_trainer_new(&s.trainer, s.model, options));
    yoke_config_free(config);
    yoke_options_free(options);

    assert_ok(yoke_dataset_new(&s.data));
    for (size_t row = 0; row < ROWS; row++) {
        int32_t ids[30];
        for (size_t i = 0; i < YK_COUNT(ids); i++)
            ids[i] = (int32_t)(yk_random_fold(row, i) % 19);
        assert_ok(yoke_dataset_add(s.data, ids, 3 + 5 * row, NULL, 0));
    }
    s.state = yoke_trainer_get_state(s.trainer);
    return s;
}

static void tear_down(setup s)
{
    yoke_trainer_free(s.trainer);
    yoke_model_free(s.model);
    yoke_dataset_free(s.data);
}

/* In two unequal parts, with a discarded forward and an evaluation thrown in. */
static void step_by_hand(setup s, bool with_detours)
{
    const size_t rest[] = {2, 3, 4, 5};
    double first = 0, second = 0, *wanted = with_detours ? &first : NULL;
    if (with_detours)
        assert_ok(yoke_trainer_forward(s.trainer, s.data, rest, 1, &first));
    assert_ok(yoke_trainer_forward(s.trainer, s.data, NULL, 2, wanted));
    if (with_detours)
        assert_ok(yoke_trainer_evaluate(s.trainer, s.data, NULL));
    assert_ok(yoke_trainer_backward(s.trainer));
    assert_ok(yoke_trainer_forward(s.trainer, s.data, rest, 4, wanted ? &second : NULL));
    assert_ok(yoke_trainer_backward(s.trainer));
    double rate;
    assert_ok(yoke_learning_rate(yoke_trainer_get_options(s.trainer), s.state->step, STEPS, &rate));
    assert_ok(yoke_trainer_step(s.trainer, rate));
    if (with_detours)
        assert_float_equal((9 * first + 78 * second) / 87, s.state->loss, 1e-6);
}

static void steps_by_hand_match_the_loop(void **state)
{
    setup loop = set_up(*state, "1000");
    assert_ok(yoke_trainer_train(loop.trainer, loop.data, NULL));
    for (int variant = 0; variant < 4; variant++) {
        setup s = set_up(*state, variant / 2 ? "20" : "1000");
        for (int step = 0; step < STEPS; step++)
            step_by_hand(s, variant % 2);
        assert_int_equal(s.state->tokens, loop.state->tokens);
        assert_float_equal(s.state->loss / loop.state->loss, 1, 1e-5);
        assert_float_equal(s.state->grad_norm / loop.state->grad_norm, 1, 1e-4);
        tear_down(s);
    }
    tear_down(loop);
}

static double loss_after_moving(setup s, const yk_param *param, const float *direction, float by)
{
    double loss;
    for (int64_t i = param->grad_at; i < param->grad_at + param->size; i++)
        ((float *)s.model->params.memory)[i] += by * direction[i];
    assert_ok(yoke_trainer_forward(s.trainer, s.data, NULL, ROWS, &loss));
    return loss;
}

/* The oracle has other masks, so here each gradient is checked against the loss's own slope. */
static void gradients_with_dropout_match_finite_differences(void **state)
{
    setup s = set_up(*state, "40");
    assert_ok(yoke_trainer_forward(s.trainer, s.data, NULL, ROWS, NULL));
    assert_ok(yoke_trainer_backward(s.trainer));
    const float *grads = s.trainer->stepper->optimizer.grads;
    /* That trainer's next rows would have later places in the step, and so other masks. */
    setup probe = s;
    assert_ok(yoke_trainer_new(&probe.trainer, s.model, yoke_trainer_get_options(s.trainer)));
    for (size_t p = 0; p < s.model->params.list.count; p++) {
        const yk_param *param = s.model->params.list.items[p];
        double squares = 0;
        for (int64_t i = param->grad_at; i < param->grad_at + param->size; i++)
            squares += (double)grads[i] * grads[i];
        float by = 0.01f / (float)sqrt(squares);
        double above = loss_after_moving(probe, param, grads, by);
        double below = loss_after_moving(probe, param, grads, -2 * by);
        loss_after_moving(probe, param, grads, by);
        assert_float_equal((above - below) / (2 * by * squares), 1, 2e-3);
    }
    yoke_trainer_free(probe.trainer);
    tear_down(s);
}

static void misuse_is_an_error_and_harms_nothing(void **state)
{
    setup s = set_up(*state, "1000");
    const int32_t ids[] = {1, 19};
    assert_fails(yoke_trainer_backward(s.trainer), YOKE_EINVALID, "yoke_trainer_forward");
    assert_fails(yoke_trainer_step(s.trainer, 0.1), YOKE_EINVALID, "yoke_trainer_backward");
    assert_fails(yoke_trainer_forward(s.trainer, s.data, NULL, 7, NULL), YOKE_EINVALID, "no row 6");
    assert_fails(yoke_dataset_add(s.data, ids, 2, ids, 1), YOKE_EINVALID, "one label for each");
    assert_ok(yoke_dataset_add(s.data, ids, 2, NULL, 0));
    assert_fails(yoke_trainer_train(s.trainer, s.data, NULL), YOKE_EINVALID, "row 6: token id 19");
    step_by_hand(s, false);
    assert_fails(yoke_trainer_backward(s.trainer), YOKE_EINVALID, "yoke_trainer_forward");
    assert_fails(yoke_trainer_train(s.trainer, s.data, NULL), YOKE_EINVALID, "trained already");
    tear_down(s);
}

static void running_out_of_memory_drops_the_pending_forward(void **state)
{
    setup s = set_up(*state, "1000");
    size_t memory = s.model->device->memory;
    assert_ok(yoke_trainer_forward(s.trainer, s.data, NULL, 1, NULL));
    s.model->device->memory = 0;
    assert_fails(yoke_trainer_evaluate(s.trainer, s.data, NULL), YOKE_ENOMEM, "not enough memory");
    s.model->device->memory = memory;
    assert_fails(yoke_trainer_backward(s.trainer), YOKE_EINVALID, "yoke_trainer_forward");
    step_by_hand(s, true);
    tear_down(s);
}

static void a_dataset_can_repeat_its_own_rows(void **state)
{
    setup s = set_up(*state, "1");
    yoke_example row, last;
    for (int i = 0; i < 100; i++) {
        assert_ok(yoke_dataset_example(s.data, 1, &row));
        assert_ok(yoke_dataset_add(s.data, row.input_ids, row.count, row.input_ids, row.count));
    }
    assert_ok(yoke_dataset_example(s.data, 1, &row));
    assert_ok(yoke_dataset_example(s.data, ROWS + 99, &last));
    assert_memory_equal(last.input_ids, row.input_ids, 8 * sizeof(int32_t));
    assert_int_equal(yoke_dataset_example(s.data, ROWS + 100, &last), YOKE_EINVALID);
    tear_down(s);
}

typedef struct {
    char events[128];
    int result_at_step_3;
    const void *memory;
    bool released;
} witness;

/* Brackets stand for the run, an epoch and a step. */
static void note(witness *w, yoke_event event)
{
    static const char letters[] = {[YOKE_ON_INIT_END] = 'I',
                                   [YOKE_ON_TRAIN_BEGIN] = '{',
                                   [YOKE_ON_TRAIN_END] = '}',
                                   [YOKE_ON_EPOCH_BEGIN] = '[',
                                   [YOKE_ON_EPOCH_END] = ']',
                                   [YOKE_ON_STEP_BEGIN] = '(',
                                   [YOKE_ON_STEP_END] = ')',
                                   [YOKE_ON_SUBSTEP_END] = '-',
                                   [YOKE_ON_PRE_OPTIMIZER_STEP] = 'o',
                                   [YOKE_ON_OPTIMIZER_STEP] = 'O',
                                   [YOKE_ON_LOG] = 'L',
                                   [YOKE_ON_EVALUATE] = 'E',
                                   [YOKE_ON_SAVE] = 'S',
                                   [YOKE_ON_PREDICT] = 'P'};
    w->events[strlen(w->events)] = letters[event];
}

static int watch(yoke_trainer *trainer, yoke_event event, void *user)
{
    witness *w = user;
    note(w, event);
    if (event == YOKE_ON_TRAIN_BEGIN)
        w->memory = trainer->stepper->executor.memory;
    assert_ptr_equal(w->memory,
                     trainer->stepper->executor.memory); /* planned once, before step 1 */
    if (yoke_trainer_get_state(trainer)->step < 3)
        return YOKE_OK;
    yoke_trainer_stop(trainer);
    return w->result_at_step_3;
}

static void release(void *user)
{
    ((witness *)user)->released = true;
}

static void callbacks_see_events_and_can_end_a_run(void **state)
{
    for (int fails = 0; fails < 2; fails++) {
        setup s = set_up(*state, "1000");
        witness w = {.result_at_step_3 = fails ? YOKE_ESTOPPED : YOKE_OK};
        assert_ok(yoke_trainer_add_callback(s.trainer, watch, &w, release));
        assert_int_equal(yoke_trainer_train(s.trainer, s.data, NULL), w.result_at_step_3);
        assert_string_equal(w.events, fails ? "I{[(oO)][(oO)L][(oO)" : "I{[(oO)][(oO)L][(oO)]}");
        assert_false(yk_is_folder("trainer_output"));
        tear_down(s);
        assert_true(w.released);
    }
}

static int steer(yoke_trainer *trainer, yoke_event event, void *user)
{
    yoke_trainer_control *control = yoke_trainer_get_control(trainer);
    int64_t step = yoke_trainer_get_state(trainer)->step;
    note(user, event);
    if (event != YOKE_ON_STEP_END)
        return YOKE_OK;
    *control = (yoke_trainer_control){.should_log = step == 1,
                                      .should_epoch_stop = step == 1,
                                      .should_evaluate = step == 2,
                                      .should_save = step == 2,
                                      .should_training_stop = step == 3};
    return YOKE_OK;
}

static int pass_over(size_t row, const char *json, void *user)
{
    (void)row, (void)json, (void)user;
    return YOKE_OK;
}

static setup with_options(const char *folder, const char *name, const char *value)
{
    setup s = set_up(folder, "10");
    assert_ok(yoke_options_set(s.trainer->options, "output_dir", folder));
    assert_ok(yoke_options_set(s.trainer->options, "global_batch_size", "2"));
    assert_ok(yoke_options_set(s.trainer->options, name, value));
    return s;
}

static void flags_steer_the_loop_and_resuming_must_be_asked_for(void **state)
{
    setup s = with_options(*state, "max_new_tokens", "1");
    witness w = {0};
    assert_ok(yoke_trainer_add_callback(s.trainer, steer, &w, NULL));
    assert_ok(yoke_trainer_train(s.trainer, s.data, s.data));
    assert_ok(yoke_trainer_predict(s.trainer, s.data, pass_over, NULL));
    assert_string_equal(w.events, "I{[(oO)L][(oO)ES(-oO)]}P");
    assert_int_equal(s.state->checkpoint_step, 2);

    setup unasked = with_options(*state, "seed", "42");
    assert_fails(yoke_trainer_train(unasked.trainer, s.data, NULL), YOKE_EINVALID,
                 "holds checkpoints");
    tear_down(unasked);

    setup asked = with_options(*state, "resume_from_checkpoint", "true");
    assert_ok(yoke_trainer_add_callback(asked.trainer, steer, &w, NULL));
    assert_ok(yoke_trainer_train(asked.trainer, s.data, NULL));
    assert_int_equal(asked.state->resumed_step, 2);
    assert_memory_equal(asked.model->params.memory, s.model->params.memory, s.model->params.bytes);
    tear_down(asked);
    tear_down(s);
}

static double peak_after_a_slow_start(yk_device *device, yk_dtype dtype)
{
    static int calls;
    (void)device, (void)dtype;
    return calls++ ? 1e30 : 1;
}

static void a_slow_start_does_not_set_the_peak(void **state)
{
    setup s = set_up(*state, "1000");
    const yk_backend *real = s.model->device->backend;
    yk_backend slow_starter = *real;
    slow_starter.peak_flops = peak_after_a_slow_start;
    s.model->device->backend = &slow_starter;
    assert_ok(yoke_trainer_train(s.trainer, s.data, NULL));
    s.model->device->backend = real;
    assert_true(s.state->share_of_peak_flops > 0 && s.state->share_of_peak_flops < 1);
    tear_down(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(steps_by_hand_match_the_loop),
        test_in_folder(gradients_with_dropout_match_finite_differences),
        test_in_folder(misuse_is_an_error_and_harms_nothing),
        test_in_folder(running_out_of_memory_drops_the_pending_forward),
        test_in_folder(a_dataset_can_repeat_its_own_rows),
        test_in_folder(callbacks_see_events_and_can_end_a_run),
        test_in_folder(flags_steer_the_loop_and_resuming_must_be_asked_for),
        test_in_folder(a_slow_start_does_not_set_the_peak),
    };
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
