#include "train/schedule.h"

#include <math.h>

#include "base/log.h"
#include "base/memory.h"
#include "data/sampler.h"
#include "optim/learning_rate.h"
#include "optim/plateau.h"
#include "options/steps.h"

static int check_whole(const char *name, double steps)
{
    if (steps > 1 && steps != floor(steps))
        return yk_fail(YOKE_EINVALID, "--%s must be a whole number, or a share below 1", name);
    return YOKE_OK;
}

static int check_saving(const yoke_options *options)
{
    const char *needs_best = options->load_best_model_at_end             ? "load_best_model_at_end"
                             : options->early_stopping_patience          ? "early_stopping_patience"
                             : YK_CHOSEN(options, save_strategy, "best") ? "save_strategy best"
                                                                         : NULL;
    bool evaluates = !YK_CHOSEN(options, eval_strategy, "no");
    if (needs_best && !evaluates)
        return yk_fail(YOKE_EINVALID, "--%s needs evaluations; add --eval_strategy steps or epoch",
                       needs_best);
    if (options->load_best_model_at_end && YK_CHOSEN(options, save_strategy, "no"))
        return yk_fail(YOKE_EINVALID,
                       "--load_best_model_at_end needs checkpoints; use --save_strategy best");
    if (YK_GIVEN(options, save_steps) && !YK_CHOSEN(options, save_strategy, "steps"))
        yk_log_warning("--save_steps has no effect without --save_strategy steps");
    if (options->early_stopping_threshold > 0 && !options->early_stopping_patience)
        yk_log_warning(
            "--early_stopping_threshold has no effect without --early_stopping_patience");
    if (!evaluates && (options->metric_for_best_model || options->eval_delay > 0))
        yk_log_warning("--%s has no effect without --eval_strategy",
                       options->eval_delay > 0 ? "eval_delay" : "metric_for_best_model");
    if (YK_GIVEN(options, greater_is_better) && !yk_seeks_best(options))
        yk_log_warning("--greater_is_better has no effect without --metric_for_best_model");
    return check_whole("save_steps", options->save_steps);
}

int yk_schedule_check(const yoke_options *options)
{
    YK_TRY(yk_sampler_check(options));
    YK_TRY(check_saving(options));
    YK_TRY(check_whole("logging_steps", options->logging_steps));
    YK_TRY(check_whole("eval_steps", options->eval_steps));
    YK_TRY(check_whole("warmup_steps", options->warmup_steps));
    if (options->warmup_steps > 0 && options->warmup_ratio > 0)
        return yk_fail(YOKE_EINVALID, "give only one of --warmup_steps and --warmup_ratio");
    if (options->warmup_steps + options->warmup_ratio > 0 && yk_ignores_warmup(options))
        yk_log_warning("--lr_scheduler_type %s has no warm-up, as in Trainer: the first step has "
                       "the full learning rate%s",
                       options->lr_scheduler_type,
                       yk_follows_metric(options) ? "" : "; constant_with_warmup has one");
    if (options->lr_scheduler_kwargs && strcmp(options->lr_scheduler_kwargs, "{}") != 0 &&
        yk_ignores_settings(options))
        yk_log_warning("--lr_scheduler_kwargs has no effect with --lr_scheduler_type %s",
                       options->lr_scheduler_type);
    if (yk_follows_metric(options) && YK_CHOSEN(options, eval_strategy, "no"))
        return yk_fail(YOKE_EINVALID,
                       "--lr_scheduler_type %s needs evaluations; add --eval_strategy steps or "
                       "epoch",
                       options->lr_scheduler_type);
    if (YK_GIVEN(options, eval_steps) && !YK_CHOSEN(options, eval_strategy, "steps"))
        yk_log_warning("--eval_steps has no effect without --eval_strategy steps");
    if (YK_GIVEN(options, logging_steps) && !YK_CHOSEN(options, logging_strategy, "steps") &&
        !YK_CHOSEN(options, eval_strategy, "steps"))
        yk_log_warning("--logging_steps has no effect without --logging_strategy steps");
    return YOKE_OK;
}

int yk_schedule_for(yk_schedule *schedule, const yoke_options *options, int64_t batch_ranks,
                    size_t rows, int64_t steps)
{
    yoke_epoch_size epoch = {.steps = steps};
    if (steps) {
        epoch.rows_per_step = YK_MAX(yk_ceil_div((int64_t)rows, steps), 1);
        epoch.rows = steps * epoch.rows_per_step;
    } else {
        YK_TRY(yoke_measure_epoch(options, batch_ranks, rows, &epoch));
    }
    if (epoch.rows == 0)
        return yk_fail(YOKE_EINVALID,
                       "--dataloader_drop_last leaves nothing of %zu rows in batches of %lld; "
                       "remove it, or lower the batch size",
                       rows, (long long)yk_rows_per_batch(options, batch_ranks));
    int64_t max_steps = options->max_steps;
    if (max_steps <= 0)
        max_steps = (int64_t)ceil(options->num_train_epochs * (double)epoch.steps);
    double eval_steps =
        YK_GIVEN(options, eval_steps) ? options->eval_steps : options->logging_steps;
    *schedule = (yk_schedule){
        .rows_per_step = epoch.rows_per_step,
        .rows_per_epoch = epoch.rows,
        .steps_per_epoch = epoch.steps,
        .max_steps = max_steps,
        .logging_steps = yk_in_steps(options->logging_steps, max_steps),
        .eval_steps = yk_in_steps(eval_steps, max_steps),
        .save_steps = yk_in_steps(options->save_steps, max_steps),
    };
    return YOKE_OK;
}

yoke_epoch_size yk_schedule_epoch(const yk_schedule *schedule)
{
    return (yoke_epoch_size){.rows_per_step = schedule->rows_per_step,
                             .rows = schedule->rows_per_epoch,
                             .steps = schedule->steps_per_epoch};
}

bool yk_saves_checkpoints(const yoke_options *options)
{
    bool is_asked = YK_GIVEN(options, output_dir) || options->load_best_model_at_end;
    for (size_t i = YK_OPTION_save_strategy; i <= YK_OPTION_save_only_model; i++)
        is_asked |= options->given[i] != NULL;
    return is_asked && !YK_CHOSEN(options, save_strategy, "no");
}

bool yk_seeks_best(const yoke_options *options)
{
    return options->metric_for_best_model || options->load_best_model_at_end ||
           options->early_stopping_patience || YK_CHOSEN(options, save_strategy, "best") ||
           yk_follows_metric(options);
}
