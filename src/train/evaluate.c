#include <math.h>

#include "backend/self_test/guard.h"
#include "base/system.h"
#include "generate/generate.h"
#include "train/trainer.h"

void yk_clear_forward_loss(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    device->backend->zero(device, &trainer->totals->forward_loss, sizeof(double));
}

int yk_read_forward_loss(yoke_trainer *trainer, double labels, double *mean)
{
    yk_device *device = trainer->model->device;
    double sum = 0;
    device->backend->download(device, &sum, &trainer->totals->forward_loss, sizeof sum);
    YK_TRY(yk_device_status(device));
    YK_TRY(yk_sum_over_ranks(trainer->model->rank, "summing losses", &sum, 1));
    yk_announce_self_test(device);
    *mean = labels > 0 ? sum / labels : NAN;
    return YOKE_OK;
}

/* To agree on stopping, the stages of a split model must empty their pipeline. */
enum { REPORTS_BETWEEN_AGREEMENTS = 16 };

typedef struct {
    yoke_trainer *trainer;
    const yoke_dataset *data;
    bool is_waiting, is_abandoned;
    yk_scores scores;
    yk_range own; /* this replica's rows */
    int64_t reports;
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
    return yk_generation_check(trainer->model, trainer->options);
}

/* Fails with YOKE_ESTOPPED if this replica abandons the evaluation. */
static int report_progress(evaluation *e, int64_t own_rows_done)
{
    yoke_trainer *trainer = e->trainer;
    double share = (double)own_rows_done / (double)YK_MAX(e->own.count, 1);
    trainer->state.eval_rows_done = llround(share * (double)trainer->state.eval_rows);
    YK_TRY(yk_trainer_notify(trainer, YOKE_ON_PREDICTION_STEP));
    if (!own_rows_done || e->is_waiting ||
        (trainer->model->parallel->strategy.stages > 1 &&
         ++e->reports % REPORTS_BETWEEN_AGREEMENTS))
        return YOKE_OK;
    bool goes_on = !trainer->should_stop;
    YK_TRY(yk_on_all_stages(trainer->model->parallel, &goes_on));
    e->is_abandoned = !goes_on;
    return goes_on ? YOKE_OK : YOKE_ESTOPPED;
}

/* What one replica abandons, all do. */
static int end_together(evaluation *e, int status)
{
    if (status && !e->is_abandoned)
        return status;
    status = yk_any_rank(e->trainer->model->rank, "ending an evaluation", &e->is_abandoned);
    return status ? status : e->is_abandoned ? YOKE_ESTOPPED : YOKE_OK;
}

static int64_t tokens_at(void *user, size_t index)
{
    const evaluation *e = user;
    return yk_row_tokens(e->trainer->model->config, yk_dataset_at(e->data, index));
}

static int run_own_passes(evaluation *e)
{
    yoke_trainer *trainer = e->trainer;
    const yoke_options *options = trainer->options;
    const yk_tape_mode pass = {.forward_loss = &trainer->totals->forward_loss,
                               .label_smoothing = (float)options->label_smoothing_factor};
    yk_clear_forward_loss(trainer);
    YK_TRY(report_progress(e, 0));
    for (yk_range left = e->own;
         yk_pack_micro_batch(trainer, e->data, &left, options->per_device_eval_batch_size, NULL);) {
        const yk_tensor *logits;
        YK_TRY(yk_executor_forward(&trainer->executor, pass, &logits));
        if (logits && yk_has_labels(trainer->model->config->head) && !options->prediction_loss_only)
            YK_TRY(yk_scores_add_micro_batch(&e->scores, &trainer->executor, logits));
        YK_TRY(report_progress(e, e->own.count - left.count));
    }
    return YOKE_OK;
}

static int run_passes(evaluation *e)
{
    int status = run_own_passes(e);
    if (!status || e->is_abandoned)
        YK_TRY(yk_executor_join(e->trainer->model, NULL));
    return end_together(e, status);
}

/* A row without a label is not scored, so a single token stands in for it. */
static yk_prompt source_at(void *user, size_t index)
{
    const evaluation *e = user;
    const yoke_config *config = e->trainer->model->config;
    yk_row row = yk_dataset_at(e->data, index);
    return yk_row_size(config, row, false).targets ? (yk_prompt){row.ids, (size_t)row.length}
                                                   : (yk_prompt){&config->shape.pad_id, 1};
}

static int score_text(void *user, size_t index, const int32_t *ids, size_t count)
{
    evaluation *e = user;
    yk_row row = yk_dataset_at(e->data, index);
    const yoke_model *model = e->trainer->model;
    if (yk_is_last_stage(model->parallel) && yk_row_size(model->config, row, false).targets)
        YK_TRY(yk_scores_add_text(&e->scores, e->trainer->tokenizer, ids, count, row));
    return report_progress(e, (int64_t)index + 1 - e->own.first);
}

static int run_generation(void *user)
{
    evaluation *e = user;
    return end_together(e, yk_generate_all(&(yk_generation){
                               e->trainer->model, e->trainer->options, true, -1,
                               e->data->rows.count, source_at, score_text, e, .own = &e->own}));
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
    e->own = yk_replica_rows(trainer->model->parallel, 0, e->data->rows.count, tokens_at, e);
    YK_TRY(yk_plan(trainer, YK_SCORING, workload.load));
    YK_TRY(run_passes(e));
    YK_TRY(yk_read_forward_loss(trainer, workload.label_weight, &loss));
    if (!isfinite(loss))
        return yk_fail(YOKE_ENUMERIC, "the validation loss is %g; %s", loss,
                       trainer->model->params.dtype == YK_F16
                           ? "fp16 may have overflowed, so try --bf16 or --fp32"
                           : "the model's weights are too large, or not finite");
    if (generates(trainer)) {
        YK_TRY(report_progress(e, 0));
        YK_TRY(yk_lend_memory(trainer, run_generation, e));
    }
    YK_TRY(yk_scores_join(&e->scores, trainer->model->rank));
    json_decref(trainer->class_results);
    trainer->class_results = NULL;
    YK_TRY(yk_scores_by_class(&e->scores, &trainer->class_results));
    state->eval_loss = loss;
    state->metric_count = yk_scores_list(&e->scores, trainer->metrics);
    state->metric_count += add_perplexity(trainer, loss, trainer->metrics + state->metric_count);
    return YOKE_OK;
}

static int run(evaluation *e, yk_workload workload)
{
    double started = yk_seconds();
    e->scores.config = e->trainer->model->config;
    e->scores.positive_class = e->trainer->positive_class;
    int status = score(e, workload);
    yk_scores_release(&e->scores);
    yk_dataset_rest(e->data);
    e->trainer->state.spent.evaluation += yk_seconds() - started;
    return status;
}

int yk_evaluate(yoke_trainer *trainer, const yoke_dataset *data, yk_workload workload,
                bool is_waiting)
{
    double started = yk_seconds();
    evaluation e = {trainer, data, .is_waiting = is_waiting};
    int status = run(&e, workload);
    if (status)
        return e.is_abandoned && status == YOKE_ESTOPPED ? YOKE_OK : status;
    YK_TRY(yk_log_evaluation(trainer, yk_seconds() - started));
    return yk_trainer_notify(trainer, YOKE_ON_EVALUATE);
}

static int survey(yoke_trainer *trainer, const yoke_dataset *data, yk_workload *workload)
{
    YK_TRY(yk_agree_on_dataset(trainer->model->rank, "the validation data", data));
    YK_TRY(yk_check_evaluation(trainer));
    return yk_survey_dataset(trainer, data, false, workload);
}

int yoke_trainer_score(yoke_trainer *trainer, const yoke_dataset *data)
{
    yk_workload workload;
    YK_TRY(survey(trainer, data, &workload));
    return run(&(evaluation){trainer, data, .is_waiting = !trainer->in_loop}, workload);
}

int yoke_trainer_evaluate(yoke_trainer *trainer, const yoke_dataset *data, double *loss)
{
    yk_workload workload;
    YK_TRY(survey(trainer, data, &workload));
    YK_TRY(yk_evaluate(trainer, data, workload, true));
    if (loss)
        *loss = trainer->state.eval_loss;
    return YOKE_OK;
}
