/* The learning rate's schedules, with the formulas and settings that `transformers` gives them. */
#ifndef YK_OPTIM_LEARNING_RATE_H
#define YK_OPTIM_LEARNING_RATE_H

#include "optim/deepspeed_schedules.h"
#include "options/options.h"

typedef enum { YK_STRAIGHT, YK_COSINE, YK_ROOT } yk_curve;

/* What --lr_scheduler_kwargs says. A number that it leaves out is NaN. */
typedef struct {
    double num_cycles, min_lr, min_lr_rate, warmup_lr_rate, lr_end, power, timescale;
    double num_decay_steps, num_stable_steps, min_lr_ratio;
    yk_curve warmup_type, decay_type;
    yk_deepspeed_settings deepspeed;
} yk_rate_settings;

int yk_rate_settings_read(yk_rate_settings *settings, const yoke_options *options);

/* Whether the schedule passes over a warm-up, or over --lr_scheduler_kwargs, as in Trainer. */
bool yk_ignores_warmup(const yoke_options *options);
bool yk_ignores_settings(const yoke_options *options);

int yk_check_learning_rate(double rate);

/* The learning rate after `updates` of them. */
double yk_learning_rate(const yoke_options *options, const yk_rate_settings *settings,
                        int64_t updates, int64_t max_steps);

#endif
