#include <math.h>

#include "base/system.h"
#include "generate/generate.h"
#include "train/trainer.h"

void yk_clear_forward_loss(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    device->backend->zero(device, &trainer->totals->forward_loss, sizeof(double));
}

int yk_read_forward_loss(yoke_trainer *trainer, int64_t labels, double *mean)
{
    yk_device *device = trainer->model->device;
    double sum = 0;
    device->backend->download(device, &sum, &trainer->totals->forward_loss, sizeof sum);
    *mean = labels > 0 ? sum / (double)labels : NAN;
    return yk_device_status(device);
}

typedef struct {
    yoke_trainer *trainer;
    const yoke_dataset *data;
    bool is_waiting, is_abandoned;
    yk_scores scores;
} evaluation;

static bool generates(const yoke_trainer *trainer)
{
    return trainer->options->predict_with_generate && !trainer->options->prediction_loss_only;
}

int yk_check_evaluation(const yoke_trainer *trainer)
{
    if (!generates(trainer))
        return YOKE_OK;
    if (trainer->model->config->head != YK_TARGET_TOKENS)
        return yk_fail(YOKE_EINVALID, "--predict_with_generate applies only to seq2seq; remove it");
    if (!trainer->tokenizer)
        return yk_fail(YOKE_EINVALID, "--predict_with_generate compares texts, so it needs a "
                                      "tokenizer; give --tokenizer_name");
    return yk_generation_check(trainer->options);
}

/* Fails with YOKE_ESTOPPED if the evaluation is to be abandoned. */
static int report_progress(evaluation *e, size_t rows_done)
{
    e->trainer->state.eval_rows_done = (int64_t)rows_done;
    YK_TRY(yk_trainer_notify(e->trainer, YOKE_ON_PREDICTION_STEP));
    e->is_abandoned = rows_done > 0 && e->trainer->should_stop && !e->is_waiting;
    return e->is_abandoned ? YOKE_ESTOPPED : YOKE_OK;
}

static int run_passes(evaluation *e)
{
    yoke_trainer *trainer = e->trainer;
    const yoke_options *options = trainer->options;
    const yk_pass pass = {.forward_loss = &trainer->totals->forward_loss,
                          .label_smoothing = (float)options->label_smoothing_factor};
    yk_clear_forward_loss(trainer);
    YK_TRY(report_progress(e, 0));
    for (size_t row = 0;
         yk_pack_pass(trainer, e->data, &row, options->per_device_eval_batch_size, 0);) {
        const yk_tensor *logits = yk_runner_forward(&trainer->runner, pass);
        YK_TRY(yk_tape_status(&trainer->runner.tape));
        if (yk_has_labels(trainer->model->config->head) && !options->prediction_loss_only)
            YK_TRY(yk_scores_add_pass(&e->scores, &trainer->runner, logits));
        YK_TRY(report_progress(e, row));
    }
    return YOKE_OK;
}

/* A row without a label is not scored, so a single token stands in for it. */
static yk_prompt source_at(void *user, size_t index)
{
    const evaluation *e = user;
    const yoke_config *config = e->trainer->model->config;
    yk_row row = yk_dataset_at(e->data, index);
    return yk_row_load(config, row, false).targets ? (yk_prompt){row.ids, (size_t)row.length}
                                                   : (yk_prompt){&config->shape.pad_id, 1};
}

static int score_text(void *user, size_t index, const int32_t *ids, size_t count)
{
    evaluation *e = user;
    yk_row row = yk_dataset_at(e->data, index);
    if (yk_row_load(e->trainer->model->config, row, false).targets)
        YK_TRY(yk_scores_add_text(&e->scores, e->trainer->tokenizer, ids, count, row.labels,
                                  (size_t)row.label_count));
    return report_progress(e, index + 1);
}

static int run_generation(void *user)
{
    evaluation *e = user;
    return yk_generate_all(&(yk_generation){e->trainer->model, e->trainer->options, true, -1,
                                            e->data->rows.count, source_at, score_text, e});
}

static size_t add_perplexity(const yoke_trainer *trainer, double loss, yoke_metric *out)
{
    yk_head head = trainer->model->config->head;
    if ((head != YK_NEXT_TOKENS && head != YK_MASKED_TOKENS) ||
        trainer->options->label_smoothing_factor > 0)
        return 0;
    *out = (yoke_metric){"perplexity", exp(loss)};
    return 1;
}

size_t yk_expected_metrics(const yoke_trainer *trainer, yoke_metric out[YK_MOST_METRICS])
{
    const yoke_config *config = trainer->model->config;
    YK_AUTO_FREE yk_tally *tallies = yk_alloc(yoke_config_label_count(config) + 2, sizeof *tallies);
    bool has_scores = generates(trainer) ||
                      (yk_has_labels(config->head) && !trainer->options->prediction_loss_only);
    size_t count = yk_scores_list(
        &(yk_scores){config, .count = has_scores && tallies, .by_class = tallies}, out);
    return count + add_perplexity(trainer, 0, out + count);
}

static int score(evaluation *e, yk_workload workload)
{
    yoke_trainer *trainer = e->trainer;
    yoke_trainer_state *state = &trainer->state;
    double loss;
    trainer->step.is_recorded = false; /* these passes overwrite the tape */
    state->eval_rows = (int64_t)e->data->rows.count;
    YK_TRY(yk_plan(trainer, YK_SCORING, workload.load));
    YK_TRY(run_passes(e));
    YK_TRY(yk_read_forward_loss(trainer, workload.load.targets, &loss));
    if (!isfinite(loss))
        return yk_fail(YOKE_ENUMERIC, "the validation loss is %g; %s", loss,
                       trainer->model->params.dtype == YK_F16
                           ? "fp16 may have overflowed, so try --bf16 or --fp32"
                           : "the model's weights are too large, or not finite");
    if (generates(trainer)) {
        YK_TRY(report_progress(e, 0));
        YK_TRY(yk_lend_memory(trainer, run_generation, e));
    }
    state->eval_loss = loss;
    state->metric_count = yk_scores_list(&e->scores, trainer->metrics);
    state->metric_count += add_perplexity(trainer, loss, trainer->metrics + state->metric_count);
    return YOKE_OK;
}

int yk_evaluate(yoke_trainer *trainer, const yoke_dataset *data, yk_workload workload,
                bool is_waiting)
{
    double started = yk_seconds();
    evaluation e = {trainer, data, is_waiting, .scores.config = trainer->model->config};
    int status = score(&e, workload);
    yk_scores_release(&e.scores);
    yk_dataset_rest(data);
    trainer->state.spent.evaluation += yk_seconds() - started;
    if (status)
        return e.is_abandoned && status == YOKE_ESTOPPED ? YOKE_OK : status;
    YK_TRY(yk_log_evaluation(trainer, yk_seconds() - started));
    return yk_trainer_notify(trainer, YOKE_ON_EVALUATE);
}

int yoke_trainer_evaluate(yoke_trainer *trainer, const yoke_dataset *data, double *loss)
{
    yk_workload workload;
    YK_TRY(yk_check_evaluation(trainer));
    YK_TRY(yk_survey_dataset(trainer, data, false, &workload));
    YK_TRY(yk_evaluate(trainer, data, workload, true));
    if (loss)
        *loss = trainer->state.eval_loss;
    return YOKE_OK;
}
