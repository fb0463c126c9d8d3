#include "train/gauge.h"

#include <math.h>

#include "base/system.h"
#include "train/trainer.h"

static yk_mark mark_now(const yoke_trainer *trainer)
{
    return (yk_mark){(double)trainer->state.tokens, trainer->flops, trainer->state.step_seconds};
}

static double own_peak(const yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    return device->backend->peak_flops(device, trainer->model->params.dtype);
}

int yk_gauge_start(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    double peak = own_peak(trainer);
    trainer->gauge =
        (yk_gauge){mark_now(trainer), mark_now(trainer), .peak_flops = peak, .own_peak = peak};
    device->backend->usage(device);
    return yk_sum_over_ranks(trainer->model->rank, "starting to train", &trainer->gauge.peak_flops,
                             1);
}

yk_usage yk_gauge_usage(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    yk_gauge *gauge = &trainer->gauge;
    if (!trainer->in_loop)
        return (yk_usage){.busy = NAN};
    if (!gauge->usage_time || yk_seconds() - gauge->usage_time >= 1) {
        gauge->usage = device->backend->usage(device);
        gauge->usage_time = yk_seconds();
    }
    return gauge->usage;
}

void yk_gauge_read(const yoke_trainer *trainer, yk_mark *since, double *tokens_per_second,
                   double *share_of_peak)
{
    const yk_mark now = mark_now(trainer);
    double seconds = now.seconds - since->seconds;
    *tokens_per_second = (now.tokens - since->tokens) / seconds;
    *share_of_peak = (now.flops - since->flops) / seconds / trainer->gauge.peak_flops;
    *since = now;
}

void yk_gauge_update(yoke_trainer *trainer)
{
    yoke_trainer_state *state = &trainer->state;
    yk_gauge *gauge = &trainer->gauge;
    if (gauge->has_reading && state->step_seconds - gauge->shown.seconds < 1)
        return;
    /* A CPU can seem slow at the start, while its new threads still share a core. */
    if (!gauge->has_reading)
        gauge->peak_flops *= own_peak(trainer) / gauge->own_peak;
    yk_gauge_read(trainer, &gauge->shown, &state->tokens_per_second, &state->share_of_peak_flops);
    gauge->has_reading = true;
}
