/* The public calls that evaluate and predict, with their events and log entries. */
#include "evaluate/predict.h"
#include "train/loop.h"

static int show_progress(void *trainer)
{
    return yk_trainer_notify(trainer, YOKE_ON_PREDICTION_STEP);
}

int yk_trainer_evaluate(yoke_trainer *trainer, const yoke_dataset *data, yk_workload workload,
                        const bool *should_stop, bool is_unlogged)
{
    const yk_evaluation *result = yk_evaluator_result(trainer->evaluator);
    const yk_evaluation_request request = {
        .data = data,
        .workload = workload,
        .tokenizer = trainer->given.tokenizer,
        .on_progress = show_progress,
        .user = trainer,
        .should_stop = should_stop,
    };
    bool is_abandoned;
    YK_TRY(yk_evaluate(trainer->evaluator, &request, &is_abandoned));
    /* The loop times the whole of a caller's evaluator. */
    if (!trainer->loop || !trainer->loop->is_in_evaluator)
        yk_throughput_add(trainer->throughput, YK_EVALUATION_TIME, result->seconds);
    if (is_abandoned)
        return is_unlogged ? yk_fail(YOKE_ESTOPPED, "the evaluation was interrupted") : YOKE_OK;
    if (is_unlogged)
        return YOKE_OK;
    YK_TRY(yk_history_add_evaluation(trainer->history, result));
    return yk_trainer_notify(trainer, YOKE_ON_EVALUATE);
}

static int evaluate(yoke_trainer *trainer, const yoke_dataset *data,
                    yoke_evaluation_settings settings, double *loss)
{
    const bool *should_stop =
        settings.is_unlogged && trainer->loop ? &trainer->loop->is_interrupted : NULL;
    yk_workload workload;
    YK_TRY(yk_agree_on_dataset(trainer->model->rank, "the validation data", data));
    YK_TRY(yk_evaluator_check(trainer->evaluator, trainer->given.tokenizer, true));
    YK_TRY(yk_survey_dataset(trainer->collator, data, false, &workload));
    YK_TRY(yk_trainer_evaluate(trainer, data, workload, should_stop, settings.is_unlogged));
    if (loss)
        *loss = yk_evaluator_result(trainer->evaluator)->loss;
    if (!settings.details)
        return YOKE_OK;
    json_t *by_class = yk_evaluator_result(trainer->evaluator)->by_class;
    json_auto_t *details = by_class ? json_incref(by_class) : json_object();
    return yk_json_print(details, settings.details);
}

void yoke_trainer_configure_evaluation(yoke_trainer *trainer,
                                       const yoke_evaluation_settings *settings)
{
    trainer->given.evaluation = settings ? *settings : (yoke_evaluation_settings){0};
}

int yoke_trainer_evaluate(yoke_trainer *trainer, const yoke_dataset *data, double *loss)
{
    const yoke_evaluation_settings settings = trainer->given.evaluation;
    yoke_trainer_configure_evaluation(trainer, NULL);
    return yk_trainer_report(trainer, evaluate(trainer, data, settings, loss));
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
    const yoke_trainer *trainer = p->trainer;
    return yk_predict(trainer->model, trainer->given.tokenizer, p->data, trainer->options,
                      p->handler, p->user);
}

int yoke_trainer_predict(yoke_trainer *trainer, const yoke_dataset *data,
                         yoke_prediction_handler handler, void *user)
{
    prediction request = {.trainer = trainer, .data = data, .handler = handler, .user = user};
    YK_TRY(yk_stepper_lend_memory(trainer->stepper, predict, &request));
    return yk_trainer_notify(trainer, YOKE_ON_PREDICT);
}
