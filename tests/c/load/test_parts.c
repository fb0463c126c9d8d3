/* A loaded model's optimizer and collectives, with no trainer around them. */
#include <math.h>

#include "optim/optimizer.h"
#include "optim/stash.h"
#include "parallel/sync.h"
#include "testing.h"
#include "weights/tensors.h"
#include "yoke/ranks.h"

#define OPTIONS(...) options_of((const char *[]){"--use_cpu", __VA_ARGS__, NULL})

static yoke_options *options_of(const char **arguments)
{
    yoke_options *options;
    int count = 0;
    while (arguments[count])
        count++;
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_parse(options, NULL, count, arguments));
    return options;
}

/* A Llama of four blocks with random weights. It has a name, so that it can take an adapter. */
static int load(yoke_model **model, yk_optimizer *optimizer, const yoke_options *options)
{
    const char *json = "{\"model_type\": \"llama\", \"vocab_size\": 19, \"hidden_size\": 16,"
                       " \"intermediate_size\": 16, \"num_attention_heads\": 2,"
                       " \"num_hidden_layers\": 4, \"max_position_embeddings\": 8}";
    const yoke_model_source source = {.name = "tiny"};
    yoke_config *config;
    YK_TRY(yoke_config_parse(&config, json, options));
    yoke_config_set_source(config, &source);
    int status = yoke_model_load(model, NULL, config, options);
    yoke_config_free(config);
    YK_TRY(status);
    YK_TRY(yk_optimizer_configure(optimizer, *model, options));
    return yk_optimizer_allocate(optimizer);
}

/* How far a step at a rate of 1 moves one weight, whose gradient is 1. */
static double move(yk_optimizer *optimizer, const yoke_model *model)
{
    const yk_hub_tensor *tensor;
    assert_ok(yk_find_tensor(model, "model.norm.weight", &tensor));
    const float *weight = yk_owned_weights(model, tensor).data;
    const double before = *weight;
    optimizer->grads[tensor->param->grad_at] = 1;
    assert_ok(yk_optimizer_sync_grads(optimizer));
    assert_ok(yk_optimizer_step(optimizer, 1, 1));
    return before - *weight;
}

TEST(momentum_changes_between_steps)
{
    yoke_options *options = OPTIONS("--optim=sgd", "--optim_args=momentum=0.5");
    yoke_model *model = NULL;
    yk_optimizer sgd = {0};
    if (load(&model, &sgd, options)) {
        fail_msg("failed: %s", yoke_error_last());
        return; /* cmocka does not declare that it never returns */
    }
    assert_float_equal(move(&sgd, model), 1, 1e-6);
    assert_float_equal(move(&sgd, model), 1.5, 1e-6);
    assert_ok(yk_optimizer_set(&sgd, "momentum", 0)); /* which leaves the buffer at 1.5 */
    assert_float_equal(move(&sgd, model), 1, 1e-6);
    assert_ok(yk_optimizer_set(&sgd, "momentum", 0.25));
    assert_fails(yk_optimizer_set(&sgd, "momentum", 2), YOKE_EINVALID, "from 0 to 1");
    assert_fails(yk_optimizer_set(&sgd, "momentum", NAN), YOKE_EINVALID, "from 0 to 1");
    assert_fails(yk_optimizer_set(&sgd, "beta1", 0.5), YOKE_EINVALID,
                 "it has weight_decay, momentum, dampening");
    assert_float_equal(move(&sgd, model), 1.375, 1e-6);
    yk_optimizer_free(&sgd);

    assert_ok(yoke_options_set(options, "optim_args", ""));
    assert_ok(yk_optimizer_configure(&sgd, model, options));
    assert_fails(yk_optimizer_set(&sgd, "momentum", 0.5), YOKE_EINVALID, "from the start");
    yoke_model_free(model);
    yoke_options_free(options);
}

TEST(a_stash_moves_the_state_to_another_optimizer)
{
    yoke_options *options = OPTIONS("--optim=sgd", "--optim_args=momentum=0.5");
    yoke_model *model = NULL, *reloaded = NULL;
    yk_optimizer first = {0}, second = {0};
    yoke_stash *stash;
    if (load(&model, &first, options) || load(&reloaded, &second, options)) {
        fail_msg("failed: %s", yoke_error_last());
        return;
    }
    assert_float_equal(move(&first, model), 1, 1e-6);
    assert_ok(yoke_stash_new(&stash));
    assert_ok(yk_stash_add(stash, &first, NULL));
    assert_fails(yk_optimizer_step(&first, 1, 1), YOKE_EINVALID, "moved into a stash");
    assert_fails(yk_stash_add(stash, &first, NULL), YOKE_EINVALID, "moved into a stash");
    assert_ok(yk_stash_take(stash, &second));
    assert_float_equal(move(&second, reloaded), 1.5, 1e-6);
    yoke_stash_free(stash);
    yk_optimizer_free(&first);
    yk_optimizer_free(&second);
    yoke_model_free(model);
    yoke_model_free(reloaded);
    yoke_options_free(options);
}

/* Tickets count up, so one more collective tells how many have been started, itself included. */
static yk_ticket next_ticket(const yoke_model *model, float *grads)
{
    const yk_collective sum = {
        .kind = YK_SUM_ALL, .data = grads, .count = 1, .dtype = YK_F32, .owner = YK_EVEN_PARTS};
    const yk_ticket ticket = yk_comm_start(model->parallel->replica_comm, sum);
    yk_comm_settle(model->parallel->replica_comm);
    return ticket;
}

typedef struct {
    yoke_options *options;
    int64_t collectives; /* of one micro-batch, forward and backward */
} job;

static int count_collectives(void *user)
{
    job *j = user;
    yoke_model *model = NULL;
    yk_optimizer optimizer = {0};
    int status = load(&model, &optimizer, j->options);
    if (!status) {
        const yk_ticket before = next_ticket(model, optimizer.grads);
        status = yk_shadow_micro_batch(model->parallel, optimizer.grads);
        const yk_ticket after = next_ticket(model, optimizer.grads);
        if (yoke_rank() == 0)
            j->collectives = after - before - 1;
    }
    yk_optimizer_free(&optimizer);
    yoke_model_free(model);
    return status;
}

static int64_t collectives_with_adapter_on(const char *block)
{
    job j = {.options = OPTIONS("--num_processes=2", "--zero_stage=3", "--use_peft",
                                "--lora_layers_to_transform", block)};
    assert_ok(yoke_launch(j.options, count_collectives, NULL, &j));
    yoke_options_free(j.options);
    return j.collectives;
}

/* Going forward, the embedding, four blocks, the adapter and the head are all-gathered. The last
 * block and the head are then still in their slots. The adapter alone is reduce-scattered. */
TEST(blocks_below_the_trained_ones_are_gathered_once)
{
    assert_int_equal(collectives_with_adapter_on("3"), 7 + 1);
    assert_int_equal(collectives_with_adapter_on("2"), 7 + 2 + 1);
    assert_int_equal(collectives_with_adapter_on("0"), 7 + 4 + 1);
}

static void stay_quiet(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(momentum_changes_between_steps),
        cmocka_unit_test(a_stash_moves_the_state_to_another_optimizer),
        cmocka_unit_test(blocks_below_the_trained_ones_are_gathered_once),
    };
    yoke_log_set_handler(stay_quiet, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
