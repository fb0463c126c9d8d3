#include "optim/learning_rate.h"

#include <math.h>

#include "base/memory.h"
#include "base/printable.h"
#include "optim/plateau.h"
#include "options/steps.h"
#include "options/value.h"

#define WITH_FLOOR "cosine_with_min_lr|cosine_warmup_with_min_lr"
#define WSD "warmup_stable_decay"
#define SETTING(name, names) \
    {.key = #name, .schedules = (names), .offset = offsetof(yk_rate_settings, name)}

/* The keys of --lr_scheduler_kwargs, and the schedules that take each. Numbers come first. */
static const struct {
    const char *key, *schedules;
    size_t offset;
} known[] = {
    SETTING(num_cycles, "cosine|cosine_with_restarts|" WITH_FLOOR "|" WSD),
    SETTING(min_lr, WITH_FLOOR),
    SETTING(min_lr_rate, WITH_FLOOR),
    SETTING(warmup_lr_rate, "cosine_warmup_with_min_lr"),
    SETTING(lr_end, "polynomial"),
    SETTING(power, "polynomial"),
    SETTING(timescale, "inverse_sqrt"),
    SETTING(num_decay_steps, WSD),
    SETTING(num_stable_steps, WSD),
    SETTING(min_lr_ratio, WSD),
    SETTING(warmup_type, WSD),
    SETTING(decay_type, WSD),
};

static bool is_curve(size_t index)
{
    return known[index].offset >= offsetof(yk_rate_settings, warmup_type);
}

static int read_value(yk_rate_settings *settings, size_t index, const json_t *value)
{
    static const char *const curves[] = {"linear", "cosine", "1-sqrt"};
    void *field = (char *)settings + known[index].offset;
    for (size_t i = 0; is_curve(index) && json_is_string(value) && i < YK_COUNT(curves); i++) {
        if (!strcmp(json_string_value(value), curves[i])) {
            *(yk_curve *)field = (yk_curve)i;
            return YOKE_OK;
        }
    }
    if (is_curve(index) || !json_is_number(value) || json_number_value(value) < 0)
        return yk_fail(YOKE_EINVALID, "--lr_scheduler_kwargs: %s must be %s", known[index].key,
                       is_curve(index) ? "linear, cosine or 1-sqrt" : "a number, 0 or more");
    *(double *)field = json_number_value(value);
    return YOKE_OK;
}

static int read_setting(yk_rate_settings *settings, const char *schedule, const char *key,
                        const json_t *value)
{
    char taken[256] = "";
    for (size_t i = 0, used = 0; i < YK_COUNT(known); i++) {
        if (!yk_value_is_among(schedule, known[i].schedules))
            continue;
        if (!strcmp(key, known[i].key))
            return json_is_null(value) ? YOKE_OK : read_value(settings, i, value);
        used += snprintf(taken + used, sizeof taken - used, "%s%s", used ? ", " : "", known[i].key);
    }
    return yk_fail(YOKE_EINVALID, "--lr_scheduler_kwargs has \"%s\", and %s takes %s",
                   yk_printable(key).text, schedule, *taken ? taken : "no settings");
}

static double or_else(double setting, double usual)
{
    return isnan(setting) ? usual : setting;
}

static int check(const yk_rate_settings *s, const yoke_options *options)
{
    const char *schedule = options->lr_scheduler_type, *needed = NULL;
    if (yk_value_is_among(schedule, WITH_FLOOR) && isnan(s->min_lr) == isnan(s->min_lr_rate))
        needed = "one of min_lr and min_lr_rate, as in '{\"min_lr_rate\": 0.1}'";
    else if (!strcmp(schedule, WSD) && isnan(s->num_decay_steps))
        needed = "num_decay_steps, as in '{\"num_decay_steps\": 100}'";
    else if (!strcmp(schedule, "polynomial") && or_else(s->lr_end, 1e-7) >= options->learning_rate)
        needed = "an lr_end below --learning_rate";
    else if (s->timescale == 0)
        needed = "a timescale above 0";
    return needed
               ? yk_fail(YOKE_EINVALID, "%s needs --lr_scheduler_kwargs with %s", schedule, needed)
               : YOKE_OK;
}

int yk_rate_settings_read(yk_rate_settings *settings, const yoke_options *options)
{
    *settings = (yk_rate_settings){.warmup_type = YK_STRAIGHT, .decay_type = YK_COSINE};
    for (size_t i = 0; !is_curve(i); i++)
        *(double *)((char *)settings + known[i].offset) = NAN;
    if (yk_follows_metric(options) || yk_ignores_settings(options))
        return YOKE_OK; /* optim/plateau.c reads the settings of the first */
    const char *text = options->lr_scheduler_kwargs, *key;
    json_auto_t *given = json_loads(text ? text : "{}", 0, NULL);
    json_t *value;
    if (!json_is_object(given))
        return yk_fail(YOKE_EINVALID,
                       "--lr_scheduler_kwargs must be a JSON object, as in '{\"num_cycles\": 2}'");
    if (yk_is_deepspeed_schedule(options))
        return yk_deepspeed_settings_read(&settings->deepspeed, given);
    json_object_foreach (given, key, value)
        YK_TRY(read_setting(settings, options->lr_scheduler_type, key, value));
    return check(settings, options);
}

bool yk_ignores_warmup(const yoke_options *options)
{
    return YK_CHOSEN(options, lr_scheduler_type, "constant") || yk_follows_metric(options);
}

bool yk_ignores_settings(const yoke_options *options)
{
    return YK_CHOSEN(options, lr_scheduler_type, "constant") ||
           YK_CHOSEN(options, lr_scheduler_type, "constant_with_warmup");
}

int yk_check_learning_rate(double rate)
{
    if (rate >= 0 && isfinite(rate))
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, "the learning rate is %g; it must be 0 or more, and finite",
                   rate);
}

/* Where a run is, in steps. */
typedef struct {
    const yk_rate_settings *settings;
    double step, warmup, total;
    double peak; /* the learning rate that a schedule gives a share of; never 0 */
} position;

/* A cosine between 1 and 0, which starts at 1 and has `cycles` periods. */
static double wave(double progress, double cycles)
{
    return 0.5 * (1 + cos(2 * M_PI * cycles * progress));
}

/* Maps a share from 0..1 to floor..1. */
static double above(double floor, double share)
{
    return share * (1 - floor) + floor;
}

static double decay_steps(position at)
{
    return fmax(at.total - at.warmup, 1);
}

/* From 0 at the end of the warm-up to 1 at the end of the run. */
static double progress_of(position at)
{
    return fmin((at.step - at.warmup) / decay_steps(at), 1);
}

static double linear_warmup(position at)
{
    return at.step / at.warmup;
}

static double constant(position at)
{
    (void)at;
    return 1;
}

static double linear(position at)
{
    return (at.total - at.step) / decay_steps(at);
}

static double cosine(position at)
{
    const yk_rate_settings *s = at.settings;
    return above(or_else(s->min_lr_rate, or_else(s->min_lr, 0) / at.peak),
                 wave(progress_of(at), or_else(s->num_cycles, 0.5)));
}

static double cosine_with_restarts(position at)
{
    const double progress = progress_of(at);
    return progress < 1 ? wave(fmod(or_else(at.settings->num_cycles, 1) * progress, 1), 0.5) : 0;
}

/* cosine_warmup_with_min_lr counts its steps from 1, so that none has a rate of 0. */
static double warmup_from_1(position at)
{
    const double first = at.settings->warmup_lr_rate;
    return isnan(first) ? (at.step + 1) / at.warmup
                        : above(first, at.step / fmax(at.warmup - 1, 1));
}

static double cosine_from_1(position at)
{
    at.step += 1;
    return cosine(at);
}

static double polynomial(position at)
{
    return above(or_else(at.settings->lr_end, 1e-7) / at.peak,
                 pow(1 - progress_of(at), or_else(at.settings->power, 1)));
}

static double inverse_sqrt(position at)
{
    const double timescale = or_else(at.settings->timescale, at.warmup > 0 ? at.warmup : 10000);
    return 1 / sqrt((at.step + timescale - at.warmup) / timescale);
}

static double curved_warmup(position at)
{
    const yk_rate_settings *s = at.settings;
    const double progress = at.step / fmax(at.warmup, 1);
    return above(or_else(s->min_lr_ratio, 0), s->warmup_type == YK_STRAIGHT ? progress
                                              : s->warmup_type == YK_COSINE
                                                  ? 1 - wave(progress, 0.5)
                                                  : 1 - sqrt(1 - progress));
}

static double stable_then_decay(position at)
{
    const yk_rate_settings *s = at.settings;
    const double floor = or_else(s->min_lr_ratio, 0);
    const double stable = or_else(s->num_stable_steps, at.total - at.warmup - s->num_decay_steps);
    const double decayed = at.step - (at.warmup + stable);
    if (decayed < 0)
        return 1;
    if (decayed >= s->num_decay_steps)
        return floor;
    const double progress = decayed / fmax(s->num_decay_steps, 1);
    return above(floor, s->decay_type == YK_STRAIGHT ? 1 - progress
                        : s->decay_type == YK_COSINE ? wave(progress, or_else(s->num_cycles, 0.5))
                                                     : 1 - sqrt(progress));
}

/* Each function gives a share of the peak: during the warm-up, and after it. */
static const struct {
    const char *names;
    double (*warmup)(position at), (*after)(position at);
} schedules[] = {
    {.names = "linear", .warmup = linear_warmup, .after = linear},
    {.names = "cosine|cosine_with_min_lr", .warmup = linear_warmup, .after = cosine},
    {.names = "cosine_with_restarts", .warmup = linear_warmup, .after = cosine_with_restarts},
    {.names = "cosine_warmup_with_min_lr", .warmup = warmup_from_1, .after = cosine_from_1},
    {.names = "polynomial", .warmup = linear_warmup, .after = polynomial},
    {.names = "inverse_sqrt", .warmup = linear_warmup, .after = inverse_sqrt},
    {.names = WSD, .warmup = curved_warmup, .after = stable_then_decay},
    {.names = "constant_with_warmup", .warmup = linear_warmup, .after = constant},
    {.names = "constant|reduce_lr_on_plateau|greedy", .warmup = constant, .after = constant},
};

double yk_learning_rate(const yoke_options *options, const yk_rate_settings *settings,
                        int64_t updates, int64_t max_steps)
{
    const position at = {
        .settings = settings,
        .step = (double)updates,
        .warmup = (double)yk_in_steps(options->warmup_steps, max_steps) +
                  ceil(options->warmup_ratio * (double)max_steps),
        .total = (double)max_steps,
        .peak = fmax(options->learning_rate, 1e-300),
    };
    if (yk_is_deepspeed_schedule(options))
        return yk_deepspeed_rate(options, &settings->deepspeed, at.step, at.warmup, at.total);
    size_t i = 0; /* the option table admits no other name */
    while (i + 1 < YK_COUNT(schedules) &&
           !yk_value_is_among(options->lr_scheduler_type, schedules[i].names))
        i++;
    const double share = at.step < at.warmup ? schedules[i].warmup(at) : schedules[i].after(at);
    return options->learning_rate * fmax(share, 0);
}
