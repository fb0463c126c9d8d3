/* The best evaluation: its checkpoint, early stopping, and ending with its weights. */
#include <math.h>

#include "base/log.h"
#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "hub/names.h"
#include "train/run.h"
#include "weights/restore.h"

static const char *without_prefix(const char *name)
{
    return strncmp(name, "eval_", 5) ? name : name + 5;
}

static const char *chosen_metric(const yoke_options *options)
{
    return options->metric_for_best_model ? without_prefix(options->metric_for_best_model) : "loss";
}

int yk_best_check(const yoke_trainer *trainer)
{
    const char *chosen = chosen_metric(trainer->options);
    yoke_metric metrics[YK_MOST_METRICS];
    char names[128] = "loss";
    if (!strcmp(chosen, names) || trainer->evaluator)
        return YOKE_OK;
    for (size_t i = 0, count = yk_expected_metrics(trainer, metrics); i < count; i++) {
        if (!strcmp(chosen, without_prefix(metrics[i].name)))
            return YOKE_OK;
        snprintf(names + strlen(names), sizeof names - strlen(names), ", %s",
                 without_prefix(metrics[i].name));
    }
    bool lacks_texts = trainer->model->config->head == YK_TARGET_TOKENS &&
                       !trainer->options->predict_with_generate;
    return yk_fail(YOKE_EINVALID, "--metric_for_best_model is '%s', and evaluation gives %s%s",
                   yk_printable(chosen).text, names,
                   lacks_texts ? "; --predict_with_generate adds more" : "");
}

/* Infinite for the first value, and NaN for one that cannot be compared. */
static double gain_of(const yoke_trainer *trainer, double value)
{
    const yoke_options *options = trainer->options;
    const char *chosen = chosen_metric(options);
    bool is_cost =
        !strcmp(chosen, "loss") || !strcmp(chosen, "perplexity") || !strcmp(chosen, "mse");
    bool seeks_more = YK_GIVEN(options, greater_is_better) ? options->greater_is_better : !is_cost;
    if (!trainer->state.best_step)
        return isfinite(value) ? INFINITY : NAN;
    return (value - trainer->state.best_metric) * (seeks_more ? 1 : -1);
}

int yk_best_point_at(yoke_trainer *trainer, const char *folder, int64_t step)
{
    char *path = yk_checkpoint_path(folder, step);
    free(trainer->best_checkpoint);
    trainer->state.best_checkpoint = trainer->best_checkpoint = path;
    trainer->progress.best_checkpoint_step = step;
    return path ? YOKE_OK : YOKE_ENOMEM;
}

bool yk_best_is_out_of_patience(const yoke_trainer *trainer)
{
    int64_t patience = trainer->options->early_stopping_patience;
    return patience && trainer->progress.evaluations_without_gain >= patience;
}

double yk_best_metric(const yoke_trainer *trainer)
{
    const yoke_trainer_state *state = &trainer->state;
    for (size_t i = 0; i < state->metric_count; i++)
        if (!strcmp(chosen_metric(trainer->options), without_prefix(state->metrics[i].name)))
            return state->metrics[i].value;
    return state->eval_loss;
}

int yk_best_judge(yk_run *r, double value)
{
    yoke_trainer *trainer = r->trainer;
    yoke_trainer_state *state = &trainer->state;
    const yoke_options *options = trainer->options;
    if (!yk_seeks_best(options))
        return YOKE_OK;
    double gain = gain_of(trainer, value);
    int64_t *misses = &trainer->progress.evaluations_without_gain;
    *misses = gain > options->early_stopping_threshold ? 0 : *misses + 1;
    trainer->control.should_training_stop |= yk_best_is_out_of_patience(trainer);
    if (!(gain > 0))
        return YOKE_OK;

    state->best_metric = value;
    state->best_step = state->step;
    trainer->control.should_save |=
        options->load_best_model_at_end || YK_CHOSEN(options, save_strategy, "best");
    if (r->saved_step != state->step)
        return YOKE_OK;
    YK_TRY(yk_best_point_at(trainer, options->output_dir, state->step));
    if (r->resumed_from && state->resumed_step == state->step) {
        free(trainer->best_checkpoint); /* that one may lie in another folder */
        state->best_checkpoint = trainer->best_checkpoint = yk_format("%s", r->resumed_from);
    }
    return trainer->best_checkpoint ? YOKE_OK : YOKE_ENOMEM;
}

static int load_best(yoke_trainer *trainer, bool *is_whole)
{
    yk_rank *rank = trainer->model->rank;
    YK_AUTO_FREE char *path = NULL;
    if (rank->index == 0 && yk_manifest_check(trainer->best_checkpoint))
        yk_log_warning("the best checkpoint, %s, is damaged or gone (%s), so the model keeps its "
                       "last weights",
                       trainer->best_checkpoint, yoke_error_last());
    else if (!(path = yk_format("%s", trainer->best_checkpoint)))
        return YOKE_ENOMEM;
    YK_TRY(yk_broadcast_text(rank, "loading the best checkpoint", &path));
    if (!(*is_whole = path != NULL))
        return YOKE_OK;
    int status = yk_model_restore(trainer->model, path);
    if (status)
        return yk_fail(status, "cannot load %s: %s", path, yoke_error_last());
    yk_log_info("best       %s, with %s %.5g, is now the model", path,
                chosen_metric(trainer->options), trainer->state.best_metric);
    trainer->state.eval_step = -1;
    return YOKE_OK;
}

int yk_best_finish(yk_run *r)
{
    yoke_trainer *trainer = r->trainer;
    const yoke_options *options = trainer->options;
    int64_t step = trainer->state.step, best = trainer->progress.best_checkpoint_step;
    bool has_best = false;
    if (options->load_best_model_at_end && best && best != step)
        YK_TRY(load_best(trainer, &has_best));
    if (!r->lock.path || !options->save_total_limit || r->replaces_checkpoints)
        return YOKE_OK;
    /* Under a limit of 1, the newest was kept beside the best only to resume from. */
    bool drops_newest = has_best && options->save_total_limit == 1;
    return yk_prune_checkpoints(options->output_dir, options->save_total_limit,
                                (const int64_t[]){best, drops_newest ? 0 : r->saved_step},
                                &r->spared);
}
