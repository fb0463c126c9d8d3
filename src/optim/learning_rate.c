#include "optim/learning_rate.h"

#include <math.h>

#include "base/memory.h"
#include "hub/names.h"
#include "options/steps.h"
#include "options/value.h"

#define WITH_FLOOR "cosine_with_min_lr|cosine_warmup_with_min_lr"
#define WSD "warmup_stable_decay"
#define SETTING(name, schedules) {#name, schedules, offsetof(yk_rate_settings, name)}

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
    const char *text = options->lr_scheduler_kwargs, *key;
    json_auto_t *given = json_loads(text ? text : "{}", 0, NULL);
    json_t *value;
    if (!json_is_object(given))
        return yk_fail(YOKE_EINVALID,
                       "--lr_scheduler_kwargs must be a JSON object, as in '{\"num_cycles\": 2}'");
    json_object_foreach (given, key, value)
        YK_TRY(read_setting(settings, options->lr_scheduler_type, key, value));
    return check(settings, options);
}

/* From 1 at the start, through `cycles` waves. */
static double wave(double progress, double cycles)
{
    return 0.5 * (1 + cos(2 * M_PI * cycles * progress));
}

static double above(double floor, double share)
{
    return share * (1 - floor) + floor;
}

static double warmup_stable_decay(const yk_rate_settings *s, double at, double warmup, double total)
{
    double floor = or_else(s->min_lr_ratio, 0), progress = at / fmax(warmup, 1);
    if (at < warmup)
        return above(floor, s->warmup_type == YK_STRAIGHT ? progress
                            : s->warmup_type == YK_COSINE ? 1 - wave(progress, 0.5)
                                                          : 1 - sqrt(1 - progress));
    at -= warmup + or_else(s->num_stable_steps, total - warmup - s->num_decay_steps);
    if (at < 0 || at >= s->num_decay_steps)
        return at < 0 ? 1 : floor;
    progress = at / fmax(s->num_decay_steps, 1);
    return above(floor, s->decay_type == YK_STRAIGHT ? 1 - progress
                        : s->decay_type == YK_COSINE ? wave(progress, or_else(s->num_cycles, 0.5))
                                                     : 1 - sqrt(progress));
}

static double share_of_peak(const yoke_options *options, const yk_rate_settings *s, double at,
                            double warmup, double total)
{
    if (YK_CHOSEN(options, lr_scheduler_type, WSD))
        return warmup_stable_decay(s, at, warmup, total);
    /* This one counts its steps from 1, so that none has a rate of 0. */
    bool is_ahead = YK_CHOSEN(options, lr_scheduler_type, "cosine_warmup_with_min_lr");
    if (at < warmup)
        return isnan(s->warmup_lr_rate) ? (at + is_ahead) / warmup
                                        : above(s->warmup_lr_rate, at / fmax(warmup - 1, 1));
    double span = fmax(total - warmup, 1), progress = fmin((at + is_ahead - warmup) / span, 1);
    double peak = fmax(options->learning_rate, 1e-300);
    if (YK_CHOSEN(options, lr_scheduler_type, "linear"))
        return fmax((total - at) / span, 0);
    if (YK_CHOSEN(options, lr_scheduler_type, "cosine_with_restarts"))
        return progress < 1 ? wave(fmod(or_else(s->num_cycles, 1) * progress, 1), 0.5) : 0;
    if (yk_value_is_among(options->lr_scheduler_type, "cosine|" WITH_FLOOR))
        return above(or_else(s->min_lr_rate, or_else(s->min_lr, 0) / peak),
                     wave(progress, or_else(s->num_cycles, 0.5)));
    if (YK_CHOSEN(options, lr_scheduler_type, "polynomial"))
        return above(or_else(s->lr_end, 1e-7) / peak, pow(1 - progress, or_else(s->power, 1)));
    if (!YK_CHOSEN(options, lr_scheduler_type, "inverse_sqrt"))
        return 1;
    double timescale = or_else(s->timescale, warmup > 0 ? warmup : 10000);
    return 1 / sqrt((at + timescale - warmup) / timescale);
}

double yk_learning_rate(const yoke_options *options, const yk_rate_settings *settings,
                        int64_t updates, int64_t max_steps)
{
    double warmup = (double)yk_in_steps(options->warmup_steps, max_steps) +
                    ceil(options->warmup_ratio * (double)max_steps);
    return options->learning_rate *
           fmax(share_of_peak(options, settings, (double)updates, warmup, (double)max_steps), 0);
}
