#include "train/scheduler.h"

#include <math.h>

#include "base/log.h"
#include "optim/plateau.h"
#include "step/record.h"
#include "train/best.h"

#define METRICS "scheduler_metrics"

static void set_rate(yk_scheduler *scheduler, double rate)
{
    scheduler->rate = (yk_step_rate){.applied = rate, .logged = rate};
}

int yk_scheduler_open(yk_scheduler *scheduler, const yoke_options *options)
{
    *scheduler = (yk_scheduler){.options = options};
    set_rate(scheduler, options->learning_rate);
    YK_TRY(yk_rate_settings_read(&scheduler->settings, options));
    if (!yk_follows_metric(options))
        return YOKE_OK;
    YK_TRY(yoke_plateau_new(&scheduler->plateau, options, &options->learning_rate, 1));
    const bool greater_is_better = yoke_greater_is_better(options);
    if (yk_plateau_seeks_max(scheduler->plateau) != greater_is_better)
        yk_log_warning("%s takes a %s %s for a gain; if that is wrong, give --lr_scheduler_kwargs "
                       "'{\"mode\": \"%s\"}'",
                       options->lr_scheduler_type, greater_is_better ? "lower" : "higher",
                       yk_best_metric_name(options), greater_is_better ? "max" : "min");
    return YOKE_OK;
}

void yk_scheduler_close(yk_scheduler *scheduler)
{
    yoke_plateau_free(scheduler->plateau);
}

int yk_scheduler_give_rate(yk_scheduler *scheduler, yk_step_rate rate)
{
    YK_TRY(yk_check_learning_rate(rate.applied));
    scheduler->is_given = true;
    scheduler->rate = rate;
    return YOKE_OK;
}

void yk_scheduler_follow_steps(yk_scheduler *scheduler, const yk_step_counts *counts,
                               int64_t max_steps)
{
    if (!scheduler->is_given && !scheduler->plateau)
        set_rate(scheduler, yk_learning_rate(scheduler->options, &scheduler->settings,
                                             counts->steps - counts->skipped_steps, max_steps));
}

static bool follows_metric(const yk_scheduler *scheduler)
{
    return scheduler->plateau && !scheduler->is_given;
}

static int step_plateau(yk_scheduler *scheduler, double metric)
{
    double rate = scheduler->rate.applied;
    YK_TRY(yoke_plateau_step(scheduler->plateau, metric, &rate));
    set_rate(scheduler, rate);
    return YOKE_OK;
}

int yk_scheduler_follow_metric(yk_scheduler *scheduler, yk_rank *rank, double metric)
{
    if (!follows_metric(scheduler))
        return YOKE_OK;
    const double before = scheduler->rate.applied;
    YK_TRY(yk_broadcast(rank, yk_everyone(rank), "adapting the learning rate", 0, &metric,
                        sizeof metric));
    YK_TRY(step_plateau(scheduler, metric));
    if (scheduler->rate.applied != before)
        yk_log_info("rate       the learning rate goes from %.3g to %.3g", before,
                    scheduler->rate.applied);
    return YOKE_OK;
}

int yk_scheduler_record(const yk_scheduler *scheduler, json_t *record)
{
    if (!follows_metric(scheduler))
        return YOKE_OK;
    return yk_json_put(record, METRICS, yk_plateau_metrics(scheduler->plateau));
}

static int replay(yk_scheduler *scheduler, const json_t *metric)
{
    return step_plateau(scheduler, json_is_number(metric) ? json_number_value(metric) : NAN);
}

/* The evaluation before the first step does not count. */
static int replay_log(yk_scheduler *scheduler, const json_t *log)
{
    YK_AUTO_FREE char *key = yk_format("eval_%s", yk_best_metric_name(scheduler->options));
    if (!key)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < json_array_size(log); i++) {
        const json_t *entry = json_array_get(log, i), *metric = json_object_get(entry, key);
        if (metric && json_number_value(json_object_get(entry, "step")) > 0)
            YK_TRY(replay(scheduler, metric));
    }
    return YOKE_OK;
}

int yk_scheduler_restore(yk_scheduler *scheduler, const json_t *record, const json_t *log)
{
    const json_t *metrics = json_object_get(record, METRICS);
    if (!follows_metric(scheduler))
        return YOKE_OK;
    if (!metrics)
        return replay_log(scheduler, log);
    if (!json_is_array(metrics))
        return yk_fail_record(METRICS);
    for (size_t i = 0; i < json_array_size(metrics); i++)
        YK_TRY(replay(scheduler, json_array_get(metrics, i)));
    return YOKE_OK;
}
