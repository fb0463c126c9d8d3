#include "train/throughput.h"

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

int yk_throughput_start(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    double peak = own_peak(trainer);
    trainer->throughput =
        (yk_throughput){mark_now(trainer), mark_now(trainer), .peak_flops = peak, .own_peak = peak};
    device->backend->usage(device);
    return yk_sum_over_ranks(trainer->model->rank, "starting to train",
                             &trainer->throughput.peak_flops, 1);
}

yk_usage yk_throughput_usage(yoke_trainer *trainer)
{
    yk_device *device = trainer->model->device;
    yk_throughput *throughput = &trainer->throughput;
    if (!trainer->in_loop)
        return (yk_usage){.busy = NAN};
    if (!throughput->usage_time || yk_seconds() - throughput->usage_time >= 1) {
        throughput->usage = device->backend->usage(device);
        throughput->usage_time = yk_seconds();
    }
    return throughput->usage;
}

void yk_throughput_read(const yoke_trainer *trainer, yk_mark *since, double *tokens_per_second,
                        double *share_of_peak)
{
    const yk_mark now = mark_now(trainer);
    double seconds = now.seconds - since->seconds;
    *tokens_per_second = (now.tokens - since->tokens) / seconds;
    *share_of_peak = (now.flops - since->flops) / seconds / trainer->throughput.peak_flops;
    *since = now;
}

void yk_throughput_update(yoke_trainer *trainer)
{
    yoke_trainer_state *state = &trainer->state;
    yk_throughput *throughput = &trainer->throughput;
    if (throughput->has_reading && state->step_seconds - throughput->shown.seconds < 1)
        return;
    /* A CPU can seem slow at the start, while its new threads still share a core. */
    if (!throughput->has_reading)
        throughput->peak_flops *= own_peak(trainer) / throughput->own_peak;
    yk_throughput_read(trainer, &throughput->shown, &state->tokens_per_second,
                       &state->share_of_peak_flops);
    throughput->has_reading = true;
}
