#include "optim/deepspeed_schedules.h"

#include <math.h>

#include "base/name_list.h"
#include "base/printable.h"

bool yk_is_deepspeed_schedule(const yoke_options *options)
{
    return yk_name_is_among(options->lr_scheduler_type, "WarmupLR|WarmupDecayLR|WarmupCosineLR");
}

static double *number_named(yk_deepspeed_settings *settings, const char *key)
{
    if (!strcmp(key, "warmup_min_lr"))
        return &settings->warmup_min_lr;
    if (!strcmp(key, "warmup_min_ratio"))
        return &settings->warmup_min_ratio;
    if (!strcmp(key, "cos_min_ratio"))
        return &settings->cos_min_ratio;
    return strcmp(key, "total_num_steps") ? NULL : &settings->total_num_steps;
}

int yk_deepspeed_settings_read(yk_deepspeed_settings *settings, json_t *given)
{
    *settings = (yk_deepspeed_settings){.cos_min_ratio = 1e-4};
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        double *number = number_named(settings, key);
        const char *text = json_string_value(value);
        if (number && json_is_number(value) && json_number_value(value) >= 0)
            *number = json_number_value(value);
        else if (!strcmp(key, "warmup_type") && text && yk_name_is_among(text, "log|linear"))
            settings->warms_linearly = yk_name_is_among(text, "linear");
        else
            return yk_fail(YOKE_EINVALID,
                           "the schedule cannot have that \"%s\"; it takes a warmup_type of log or "
                           "linear, and warmup_min_lr, warmup_min_ratio, cos_min_ratio and "
                           "total_num_steps of 0 or more",
                           yk_printable(key).text);
    }
    return YOKE_OK;
}

double yk_deepspeed_rate(const yoke_options *options, const yk_deepspeed_settings *settings,
                         double updates, double warmup_steps, double max_steps)
{
    /* DeepSpeed counts from -1, and warms up for at least two steps. */
    const double step = updates - 1, warmup = fmax(warmup_steps, 2);
    const double total = settings->total_num_steps > 0 ? settings->total_num_steps : max_steps;
    const double decay_steps = fmax(total - warmup, 1), peak = options->learning_rate;
    const bool is_cosine = YK_CHOSEN(options, lr_scheduler_type, "WarmupCosineLR");
    const double lowest = is_cosine ? settings->warmup_min_ratio * peak : settings->warmup_min_lr;
    if (step < 0)
        return is_cosine ? 0 : lowest;
    if (step < warmup) {
        const double share = settings->warms_linearly ? step / warmup : log(step + 1) / log(warmup);
        return lowest + (peak - lowest) * share;
    }
    if (is_cosine) {
        const double wave = (1 + cos(M_PI * fmin((step - warmup + 1) / decay_steps, 1))) / 2;
        return peak * (settings->cos_min_ratio + (1 - settings->cos_min_ratio) * wave);
    }
    if (YK_CHOSEN(options, lr_scheduler_type, "WarmupLR"))
        return peak;
    return lowest + (peak - lowest) * fmax((total - step) / decay_steps, 0);
}
