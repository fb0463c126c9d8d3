#include "optim/plateau.h"

#include <math.h>

#include "base/printable.h"

#define KWARGS "--lr_scheduler_kwargs"

/* The keys of --lr_scheduler_kwargs, and each schedule's defaults. */
#define SHARED_KEYS "mode, factor, patience, threshold, threshold_mode, cooldown, min_lr, eps"
#define GREEDY_KEYS ", warmup, max_lr, smooth, window_size, reset_start"
static const char plateau_defaults[] =
    "{\"mode\": \"min\", \"factor\": 0.1, \"patience\": 10, \"threshold\": 1e-4, "
    "\"threshold_mode\": \"rel\", \"cooldown\": 0, \"min_lr\": 0, \"eps\": 1e-8}";
static const char greedy_defaults[] =
    "{\"mode\": \"min\", \"factor\": 0.95, \"patience\": 10, \"threshold\": 1e-6, "
    "\"threshold_mode\": \"abs\", \"cooldown\": 0, \"min_lr\": 1e-3, \"eps\": 1e-8, \"warmup\": 0, "
    "\"max_lr\": 1, \"smooth\": false, \"window_size\": 50, \"reset_start\": 500}";

typedef struct {
    double first, least, most;
} group_rates;

/* All in evaluations. */
typedef struct {
    double best;
    int64_t with_gain, without_gain; /* in a row */
    double pause;                    /* what is left of a cooldown, or of greedy's warm-up */
    int64_t cuts_at_floor;           /* since the rates last rose */
    size_t first_metric;             /* that smoothing looks at */
} counters;

struct yoke_plateau {
    bool is_greedy, seeks_max, is_relative;
    double factor, patience, threshold, cooldown, eps, warmup, reset_start;
    size_t window; /* how many metrics are averaged */
    group_rates *groups;
    size_t group_count;

    YK_LIST(double) metrics;
    counters counts;
};

bool yk_follows_metric(const yoke_options *options)
{
    return YK_CHOSEN(options, lr_scheduler_type, "reduce_lr_on_plateau") ||
           YK_CHOSEN(options, lr_scheduler_type, "greedy");
}

/* Settings. */

static bool is_amount(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0;
}

static int check_value(const char *key, const json_t *value, const json_t *usual)
{
    const bool is_bound = !strcmp(key, "min_lr") || !strcmp(key, "max_lr");
    bool is_valid = is_amount(value);
    if (is_bound && json_array_size(value) > 0) {
        is_valid = true;
        for (size_t i = 0; i < json_array_size(value); i++)
            is_valid &= is_amount(json_array_get(value, i));
    }
    if (json_is_number(usual) && !is_valid)
        return yk_fail(YOKE_EINVALID, KWARGS ": %s must be a number, 0 or more", key);
    if (json_is_boolean(usual) && !json_is_boolean(value))
        return yk_fail(YOKE_EINVALID, KWARGS ": %s must be true or false", key);
    return YOKE_OK;
}

/* Puts the given settings over the defaults. The loop reports each change, which meets `verbose`.
 */
static int merge_settings(json_t *settings, const yoke_options *options, bool is_greedy)
{
    const char *text = options->lr_scheduler_kwargs, *key;
    json_auto_t *given = NULL;
    json_t *value;
    YK_TRY(yk_json_parse_object(text ? text : "{}", KWARGS, &given));
    json_object_del(given, "verbose");
    json_object_foreach (given, key, value) {
        const json_t *usual = json_object_get(settings, key);
        if (!usual)
            return yk_fail(YOKE_EINVALID, KWARGS " has \"%s\", and %s takes " SHARED_KEYS "%s",
                           yk_printable(key).text, options->lr_scheduler_type,
                           is_greedy ? GREEDY_KEYS : "");
        YK_TRY(check_value(key, value, usual));
        YK_TRY(yk_json_put(settings, key, json_incref(value)));
    }
    return YOKE_OK;
}

static int read_choice(const json_t *settings, const char *key, const char *off, const char *on,
                       bool *is_on)
{
    const char *value = json_string_value(json_object_get(settings, key));
    *is_on = value && !strcmp(value, on);
    if (*is_on || (value && !strcmp(value, off)))
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, KWARGS ": %s must be %s or %s", key, off, on);
}

static double number_of(const json_t *settings, const char *key)
{
    return json_number_value(json_object_get(settings, key));
}

/* One number, or a list with one for each group. A list of equal numbers fits any groups. */
static int read_bound(const json_t *settings, const char *key, size_t group, size_t groups,
                      double *bound)
{
    const json_t *value = json_object_get(settings, key);
    const size_t count = json_array_size(value);
    *bound = json_number_value(count ? json_array_get(value, count == groups ? group : 0) : value);
    for (size_t i = 0; count != groups && i < count; i++)
        if (json_number_value(json_array_get(value, i)) != *bound)
            return yk_fail(YOKE_EUNSUPPORTED,
                           KWARGS ": %s has %zu different rates for %zu group%s of weights; give "
                                  "one number",
                           key, count, groups, groups == 1 ? "" : "s");
    return YOKE_OK;
}

static int read_settings(yoke_plateau *plateau, const json_t *settings, const double *rates)
{
    const bool smooths = json_is_true(json_object_get(settings, "smooth"));
    YK_TRY(read_choice(settings, "mode", "min", "max", &plateau->seeks_max));
    YK_TRY(read_choice(settings, "threshold_mode", "abs", "rel", &plateau->is_relative));
    plateau->factor = number_of(settings, "factor");
    plateau->patience = number_of(settings, "patience");
    plateau->threshold = number_of(settings, "threshold");
    plateau->cooldown = number_of(settings, "cooldown");
    plateau->eps = number_of(settings, "eps");
    plateau->warmup = number_of(settings, "warmup");
    plateau->reset_start = number_of(settings, "reset_start");
    plateau->window = smooths ? (size_t)fmin(number_of(settings, "window_size"), INT32_MAX) : 1;
    if (plateau->factor >= 1 || (plateau->is_greedy && plateau->factor == 0))
        return yk_fail(YOKE_EINVALID, KWARGS ": factor must lie between 0 and 1");
    if (plateau->window == 0)
        return yk_fail(YOKE_EINVALID, KWARGS ": window_size must be 1 or more");
    for (size_t i = 0; i < plateau->group_count; i++) {
        group_rates *group = &plateau->groups[i];
        group->first = rates[i];
        YK_TRY(read_bound(settings, "min_lr", i, plateau->group_count, &group->least));
        YK_TRY(read_bound(settings, "max_lr", i, plateau->group_count, &group->most));
    }
    return YOKE_OK;
}

static void start_counting(yoke_plateau *plateau)
{
    plateau->counts = (counters){.best = plateau->seeks_max ? -INFINITY : INFINITY,
                                 .first_metric = plateau->metrics.count};
}

static int set_up(yoke_plateau *plateau, const yoke_options *options, const double *rates)
{
    const char *defaults = plateau->is_greedy ? greedy_defaults : plateau_defaults;
    json_auto_t *settings = NULL;
    plateau->groups = yk_alloc(plateau->group_count, sizeof *plateau->groups);
    if (!plateau->groups)
        return YOKE_ENOMEM;
    YK_TRY(yk_json_parse_object(defaults, KWARGS, &settings));
    YK_TRY(merge_settings(settings, options, plateau->is_greedy));
    YK_TRY(read_settings(plateau, settings, rates));
    start_counting(plateau);
    return YOKE_OK;
}

int yoke_plateau_new(yoke_plateau **out, const yoke_options *options, const double *rates,
                     size_t count)
{
    *out = NULL;
    options = yk_options_or_defaults(options);
    if (!yk_follows_metric(options))
        return yk_fail(YOKE_EINVALID, "--lr_scheduler_type %s follows no metric",
                       options->lr_scheduler_type);
    yoke_plateau *plateau = yk_alloc(1, sizeof *plateau);
    if (!plateau)
        return YOKE_ENOMEM;
    plateau->is_greedy = YK_CHOSEN(options, lr_scheduler_type, "greedy");
    plateau->group_count = count;
    int status = set_up(plateau, options, rates);
    if (status)
        yoke_plateau_free(plateau);
    else
        *out = plateau;
    return status;
}

void yoke_plateau_free(yoke_plateau *plateau)
{
    if (!plateau)
        return;
    free(plateau->groups);
    free(plateau->metrics.items);
    free(plateau);
}

/* Stepping. */

static double smoothed_metric(const yoke_plateau *plateau)
{
    const size_t end = plateau->metrics.count;
    const size_t count = YK_MIN(plateau->window, end - plateau->counts.first_metric);
    double sum = 0;
    for (size_t i = end - count; i < end; i++)
        sum += plateau->metrics.items[i];
    return sum / (double)count;
}

static void judge(yoke_plateau *plateau)
{
    counters *counts = &plateau->counts;
    const double metric = smoothed_metric(plateau);
    const double margin = plateau->seeks_max ? plateau->threshold : -plateau->threshold;
    const double bar = plateau->is_relative ? counts->best * (1 + margin) : counts->best + margin;
    const bool is_gain = plateau->seeks_max ? metric > bar : metric < bar;
    if (is_gain)
        counts->best = metric;
    counts->with_gain = is_gain ? counts->with_gain + 1 : 0;
    counts->without_gain = is_gain ? 0 : counts->without_gain + 1;
}

static void raise_rates(yoke_plateau *plateau, double *rates)
{
    for (size_t i = 0; i < plateau->group_count; i++) {
        const double raised = fmin(rates[i] / plateau->factor, plateau->groups[i].most);
        if (raised - rates[i] > plateau->eps)
            rates[i] = raised;
    }
    plateau->counts.cuts_at_floor = 0;
    plateau->counts.with_gain = 0;
    plateau->counts.pause = plateau->warmup;
}

/* Greedy starts anew once enough cuts have found every rate at its floor. */
static void cut_rates(yoke_plateau *plateau, double *rates)
{
    bool is_at_floor = true;
    for (size_t i = 0; i < plateau->group_count; i++) {
        const double cut = fmax(rates[i] * plateau->factor, plateau->groups[i].least);
        if (rates[i] - cut > plateau->eps)
            rates[i] = cut;
        is_at_floor &= rates[i] <= plateau->groups[i].least;
    }
    plateau->counts.cuts_at_floor += is_at_floor;
    if (plateau->is_greedy && is_at_floor &&
        (double)plateau->counts.cuts_at_floor >= plateau->reset_start) {
        for (size_t i = 0; i < plateau->group_count; i++)
            rates[i] = plateau->groups[i].first;
        start_counting(plateau);
    }
    plateau->counts.without_gain = 0;
    plateau->counts.pause = plateau->cooldown;
}

int yoke_plateau_step(yoke_plateau *plateau, double metric, double *rates)
{
    counters *counts = &plateau->counts;
    const bool is_paused = counts->pause > 0;
    /* A checkpoint's JSON cannot tell an infinite metric from NaN. */
    YK_TRY(yk_list_push(&plateau->metrics, isfinite(metric) ? metric : NAN));
    if (!is_paused || !plateau->is_greedy)
        judge(plateau);
    if (is_paused) {
        counts->pause--;
        counts->with_gain = counts->without_gain = 0;
    } else if (plateau->is_greedy && (double)counts->with_gain > plateau->patience) {
        raise_rates(plateau, rates);
    } else if ((double)counts->without_gain > plateau->patience) {
        cut_rates(plateau, rates);
    }
    return YOKE_OK;
}

bool yk_plateau_seeks_max(const yoke_plateau *plateau)
{
    return plateau->seeks_max;
}

json_t *yk_plateau_metrics(const yoke_plateau *plateau)
{
    json_auto_t *metrics = json_array();
    for (size_t i = 0; i < plateau->metrics.count; i++)
        if (yk_json_push(metrics, yk_json_number(plateau->metrics.items[i])))
            return NULL;
    return json_incref(metrics);
}
