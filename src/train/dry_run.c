/* yoke_plan(): the loop's own preparation, on a device that only counts what it is asked for. */
#include "data/coverage.h"
#include "load/load.h"
#include "train/dump_order.h"
#include "train/loop.h"
#include "train/tracking.h"

#define TOPIC "planning"

static int64_t tokens_in_steps(yk_loop *loop, int64_t first, int64_t end)
{
    int64_t tokens = 0;
    for (int64_t step = first; step < end; step++) {
        const yk_draws draws = yk_order_step(&loop->order, step);
        for (size_t i = 0; i < draws.count; i++)
            tokens += yk_row_tokens(loop->trainer->model->config,
                                    yk_dataset_at(loop->train, draws.rows[i]));
    }
    return tokens;
}

/* Every whole epoch counts as the first, from which it differs only by the rows that it drops,
 * or by the chance of weighted draws. */
static double tokens_in_run(yk_loop *loop)
{
    const yk_schedule *s = &loop->trainer->run.schedule;
    int64_t epochs = s->max_steps / s->steps_per_epoch;
    double whole =
        epochs ? (double)epochs * (double)tokens_in_steps(loop, 0, s->steps_per_epoch) : 0;
    return whole + (double)tokens_in_steps(loop, epochs * s->steps_per_epoch, s->max_steps);
}

typedef struct {
    const char *key;
    int64_t value;
} count;

static int put_counts(json_t *plan, const count *counts, size_t size)
{
    for (size_t i = 0; i < size; i++)
        YK_TRY(yk_json_put(plan, counts[i].key, json_integer(counts[i].value)));
    return YOKE_OK;
}

static int put_run(yk_loop *loop, json_t *plan)
{
    const yoke_trainer *trainer = loop->trainer;
    const yoke_trainer_state *state = &trainer->state;
    int64_t saved = trainer->model->parallel->layout.trained_size;
    if (!trainer->options->save_only_model)
        saved += yk_optimizer_whole_size(yk_stepper_optimizer(trainer->stepper));
    const count counts[] = {
        {"rows", state->train_rows},
        {"cut_rows", state->cut_rows},
        {"skipped_rows", state->unlabelled_rows},
        {"validation_rows", loop->validation ? (int64_t)loop->validation->rows.count : 0},
        {"rows_per_step", state->rows_per_step},
        {"steps", state->max_steps},
        {"tokens", (int64_t)YK_MIN(tokens_in_run(loop), 0x1p62)},
        {"pass_tokens", state->pass_tokens},
        {"checkpoint_bytes", saved * (int64_t)sizeof(float)},
    };
    YK_TRY(put_counts(plan, counts, YK_COUNT(counts)));
    YK_TRY(yk_count_coverage(&loop->order, state->max_steps, plan));
    return trainer->options->dump_order
               ? yk_dump_order(&loop->order, state->max_steps, trainer->model, trainer->options)
               : YOKE_OK;
}

/* Each is that of the rank that needs the most. */
static int put_memory(const yk_loop *loop, json_t *plan)
{
    const yoke_trainer *trainer = loop->trainer;
    const yk_params *params = &trainer->model->params;
    count counts[] = {
        {"peak_bytes", (int64_t)trainer->state.peak_memory},
        {"weight_bytes", (int64_t)params->bytes},
        {"gradient_bytes", trainer->model->parallel->layout.grad_size * (int64_t)sizeof(float)},
        {"optimizer_bytes",
         yk_stepper_optimizer(trainer->stepper)->state_size * (int64_t)sizeof(float)},
        {"activation_bytes", (int64_t)yk_stepper_memory(trainer->stepper)->activation_bytes},
        {"checkpoint_copy_bytes", (int64_t)yk_saver_saved(trainer->saver)->copy_size},
    };
    double values[YK_COUNT(counts)];
    for (size_t i = 0; i < YK_COUNT(counts); i++)
        values[i] = (double)counts[i].value;
    YK_TRY(yk_max_over_ranks(trainer->model->rank, TOPIC, values, YK_COUNT(counts)));
    for (size_t i = 0; i < YK_COUNT(counts); i++)
        counts[i].value = (int64_t)values[i];
    return put_counts(plan, counts, YK_COUNT(counts));
}

static int list_devices(const yoke_model *model, json_t *devices)
{
    yk_rank *rank = model->rank;
    const yk_device_label own = yk_device_describe(model->device);
    YK_AUTO_FREE yk_device_label *all = yk_alloc((size_t)rank->count, sizeof *all);
    YK_TRY(all ? yk_share(rank, yk_everyone(rank), TOPIC, &own, sizeof own, all) : YOKE_ENOMEM);
    for (int i = 0; i < rank->count; i++)
        YK_TRY(yk_json_push(devices, json_string(all[i].text)));
    return YOKE_OK;
}

static int describe_plan(yk_loop *loop, char **json)
{
    const yoke_trainer *trainer = loop->trainer;
    const yoke_model *model = trainer->model;
    YK_TRY(yk_loop_plan(loop));
    json_auto_t *plan =
        json_pack("{s[] ss si si ss ss ss sb}", "devices", "strategy", model->parallel->description,
                  "zero_stage", model->parallel->strategy.zero_stage, "ranks_per_model",
                  model->parallel->strategy.stages, "precision", yk_dtype_name(model->params.dtype),
                  "task", trainer->state.task, "sampler", yk_sampler_name(trainer->options),
                  "recomputes", trainer->state.recomputes);
    YK_TRY(list_devices(model, json_object_get(plan, "devices")));
    YK_TRY(put_memory(loop, plan));
    if (yk_trainer_is_rank_0(trainer)) {
        YK_TRY(put_run(loop, plan));
        *json = yk_json_text(plan, JSON_INDENT(2));
        if (!*json)
            return yk_fail(YOKE_ENOMEM, "out of memory");
    }
    YK_TRY(yk_wait_for_all(model->rank, TOPIC));
    return yk_broadcast_text(model->rank, TOPIC, json);
}

int yoke_plan(const char *name_or_path, const yoke_config *config, const yoke_tokenizer *tokenizer,
              const yoke_options *options, const yoke_dataset *train,
              const yoke_dataset *validation, char **json)
{
    yoke_model *model;
    yk_loop loop = {.train = train, .validation = validation};
    *json = NULL;
    YK_TRY(yk_model_dry_run(&model, name_or_path, config, options));
    int status = yoke_trainer_new(&loop.trainer, model, options);
    if (!status) {
        yoke_trainer_set_tokenizer(loop.trainer, tokenizer);
        status = describe_plan(&loop, json);
        yk_loop_release(&loop);
    }
    if (status) {
        free(*json);
        *json = NULL;
    }
    yoke_trainer_free(loop.trainer);
    yoke_model_free(model);
    return status;
}
