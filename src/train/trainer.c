/* A trainer's life, and its callbacks. */
#include "train/trainer.h"

#include <math.h>

/* Where PyTorch's GradScaler starts too. */
#define FIRST_LOSS_SCALE 65536.0

static int set_up(yoke_trainer *trainer, const yoke_options *options)
{
    YK_TRY(yk_options_copy(&trainer->options, options));
    YK_TRY(yk_schedule_check(trainer->options));
    YK_TRY(yk_rate_settings_read(&trainer->rate_settings, trainer->options));
    YK_TRY(yk_optimizer_configure(&trainer->optimizer, trainer->model, trainer->options));
    if (trainer->options->max_memory)
        trainer->model->device->cap = (size_t)trainer->options->max_memory;
    const yoke_config *config = trainer->model->config;
    if (trainer->options->label_smoothing_factor > 0 && config->loss != YK_CROSS_ENTROPY)
        return yk_fail(YOKE_EINVALID,
                       "--label_smoothing_factor needs one class for each label; remove it");
    if (config->head == YK_MASKED_TOKENS &&
        !(trainer->masked = yk_alloc(config->shape.max_length, 2 * sizeof(int32_t))))
        return YOKE_ENOMEM;
    YK_TRY(yoke_dataset_new(&trainer->step.pending));
    if (!(trainer->log_history = json_array()))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    trainer->totals = yk_device_alloc(trainer->model->device, sizeof(yk_totals), "the loss");
    trainer->loss_scale = trainer->model->params.dtype == YK_F16 ? FIRST_LOSS_SCALE : 1;
    trainer->batch_ranks = trainer->model->parallel->batch_ranks;
    yoke_trainer_state *state = &trainer->state;
    state->loss = state->logged_loss = state->train_loss = state->eval_loss = NAN;
    state->best_metric = state->utilization = state->share_of_peak_flops = NAN;
    state->eval_step = -1;
    state->run_id = trainer->run_id;
    state->on_gpu = !trainer->model->device->is_host;
    state->metrics = trainer->metrics;
    state->task = yk_task_of_head(config->head);
    return trainer->totals ? YOKE_OK : YOKE_ENOMEM;
}

int yoke_trainer_new(yoke_trainer **out, yoke_model *model, const yoke_options *options)
{
    if (!(*out = yk_alloc(1, sizeof **out)))
        return YOKE_ENOMEM;
    (*out)->model = model;
    int status = set_up(*out, options);
    if (status) {
        yoke_trainer_free(*out);
        *out = NULL;
    }
    return status;
}

void yoke_trainer_free(yoke_trainer *trainer)
{
    if (!trainer)
        return;
    for (size_t i = 0; i < trainer->callbacks.count; i++)
        if (trainer->callbacks.items[i].release)
            trainer->callbacks.items[i].release(trainer->callbacks.items[i].user);
    free(trainer->callbacks.items);
    yk_device_release(trainer->model->device, trainer->totals, sizeof(yk_totals));
    yk_executor_close(&trainer->executor);
    yk_optimizer_free(&trainer->optimizer);
    yoke_dataset_free(trainer->step.pending);
    json_decref(trainer->log_history);
    json_decref(trainer->train_results);
    json_decref(trainer->eval_results);
    json_decref(trainer->class_results);
    free(trainer->class_weights);
    yoke_options_free(trainer->options);
    json_decref(trainer->settings);
    free(trainer->checkpoint);
    free(trainer->best_checkpoint);
    free(trainer->masked);
    free(trainer->places.items);
    free(trainer->logs.items);
    free(trainer->port.staging);
    json_decref(trainer->own_names);
    free(trainer);
}

void yoke_trainer_set_tokenizer(yoke_trainer *trainer, const yoke_tokenizer *tokenizer)
{
    trainer->tokenizer = tokenizer;
}

const yoke_trainer_state *yoke_trainer_get_state(const yoke_trainer *trainer)
{
    return &trainer->state;
}

yoke_trainer_control *yoke_trainer_get_control(yoke_trainer *trainer)
{
    return &trainer->control;
}

const yoke_options *yoke_trainer_get_options(const yoke_trainer *trainer)
{
    return trainer->options;
}

int yoke_trainer_add_callback(yoke_trainer *trainer, yoke_callback callback, void *user,
                              void (*release)(void *user))
{
    int status = yk_list_push(&trainer->callbacks, (yk_callback){callback, user, release});
    if (status && release)
        release(user);
    return status;
}

int yk_trainer_notify(yoke_trainer *trainer, yoke_event event)
{
    for (size_t i = 0; i < trainer->callbacks.count; i++) {
        yk_callback callback = trainer->callbacks.items[i];
        yk_error_set("a callback stopped the run");
        int status = callback.function(trainer, event, callback.user);
        if (status < 0)
            return status;
    }
    return YOKE_OK;
}

void yoke_trainer_set_evaluator(yoke_trainer *trainer, yoke_evaluator evaluate, void *user)
{
    trainer->evaluator = evaluate;
    trainer->evaluator_user = user;
}

void yoke_trainer_stop(yoke_trainer *trainer)
{
    trainer->should_stop = trainer->in_loop;
}

typedef struct {
    const yoke_trainer *trainer;
    const yoke_dataset *data;
    yoke_prediction_handler handler;
    void *user;
} prediction;

static int predict(void *user)
{
    const prediction *p = user;
    return yoke_predict(p->trainer->model, p->trainer->tokenizer, p->data, p->trainer->options,
                        p->handler, p->user);
}

int yoke_trainer_predict(yoke_trainer *trainer, const yoke_dataset *data,
                         yoke_prediction_handler handler, void *user)
{
    YK_TRY(yk_lend_memory(trainer, predict, &(prediction){trainer, data, handler, user}));
    return yk_trainer_notify(trainer, YOKE_ON_PREDICT);
}
