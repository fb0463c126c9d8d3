/* Rates for a caller's own loop: the schedule's, and each tensor's. */
#include "train/trainer.h"

int yoke_trainer_set_rates(yoke_trainer *trainer, const yoke_rate *rates, size_t count)
{
    return yk_optimizer_set_rates(&trainer->optimizer, rates, count);
}

int yoke_learning_rate(const yoke_options *options, int64_t step, int64_t max_steps, double *rate)
{
    yk_rate_settings settings = {0};
    options = yk_options_or_defaults(options);
    YK_TRY(yk_rate_settings_read(&settings, options));
    *rate = yk_learning_rate(options, &settings, step, max_steps);
    return YOKE_OK;
}
