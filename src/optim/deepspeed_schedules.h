/* DeepSpeed's WarmupLR, WarmupDecayLR and WarmupCosineLR, which its configs ask for. */
#ifndef YK_OPTIM_DEEPSPEED_SCHEDULES_H
#define YK_OPTIM_DEEPSPEED_SCHEDULES_H

#include "options/options.h"

typedef struct {
    double warmup_min_lr, warmup_min_ratio, cos_min_ratio;
    double total_num_steps; /* 0 for the run's */
    bool warms_linearly;    /* instead of by the logarithm of the step */
} yk_deepspeed_settings;

bool yk_is_deepspeed_schedule(const yoke_options *options);

/* `given` is --lr_scheduler_kwargs. */
int yk_deepspeed_settings_read(yk_deepspeed_settings *settings, json_t *given);

/* The learning rate after `updates` of them. */
double yk_deepspeed_rate(const yoke_options *options, const yk_deepspeed_settings *settings,
                         double updates, double warmup_steps, double max_steps);

#endif
