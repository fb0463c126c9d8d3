#include "train/throughput.h"

#include <math.h>

#include "base/system.h"
#include "step/record.h"

/* The totals at some moment. */
typedef struct {
    double tokens, flops, seconds;
} mark;

/* In seconds. */
typedef struct {
    double run, steps;
    double data, compute, communication, evaluation, saving;
} times;

struct yk_throughput {
    const yoke_model *model;
    const yk_step_counts *counts;
    times spent;
    double started; /* NaN unless the run is going on */

    struct {
        double started, data, waits; /* the clocks at its start */
        double drawing;
    } step;

    double peak_flops, own_peak_flops; /* of all ranks, and of this one */
    mark shown, logged;
    yk_speed speed; /* over the last second or so */
    bool has_speed;
};

int yk_throughput_new(yk_throughput **out, const yoke_model *model, const yk_step_counts *counts)
{
    *out = yk_alloc(1, sizeof **out);
    if (!*out)
        return YOKE_ENOMEM;
    **out = (yk_throughput){
        .model = model, .counts = counts, .started = NAN, .speed.share_of_peak_flops = NAN};
    return YOKE_OK;
}

void yk_throughput_free(yk_throughput *throughput)
{
    free(throughput);
}

static mark mark_now(const yk_throughput *throughput)
{
    return (mark){.tokens = (double)throughput->counts->tokens,
                  .flops = throughput->counts->flops,
                  .seconds = throughput->spent.steps};
}

static double measure_peak(const yoke_model *model)
{
    return model->device->backend->peak_flops(model->device, model->params.dtype);
}

int yk_throughput_start(yk_throughput *throughput)
{
    throughput->shown = throughput->logged = mark_now(throughput);
    throughput->peak_flops = throughput->own_peak_flops = measure_peak(throughput->model);
    YK_TRY(yk_sum_over_ranks(throughput->model->rank, "starting to train", &throughput->peak_flops,
                             1));
    throughput->started = yk_seconds() - throughput->spent.run;
    return YOKE_OK;
}

/* Moves the mark to now. */
static yk_speed speed_since(const yk_throughput *throughput, mark *since)
{
    const mark before = *since, now = mark_now(throughput);
    const double seconds = now.seconds - before.seconds;
    *since = now;
    return (yk_speed){
        .tokens_per_second = (now.tokens - before.tokens) / seconds,
        .share_of_peak_flops = (now.flops - before.flops) / seconds / throughput->peak_flops,
    };
}

static void renew_speed(yk_throughput *throughput)
{
    if (throughput->has_speed && throughput->spent.steps - throughput->shown.seconds < 1)
        return;
    /* A CPU can seem slow at the start, while its new threads still share a core. */
    if (!throughput->has_speed)
        throughput->peak_flops *= measure_peak(throughput->model) / throughput->own_peak_flops;
    throughput->speed = speed_since(throughput, &throughput->shown);
    throughput->has_speed = true;
}

void yk_throughput_begin_step(yk_throughput *throughput)
{
    throughput->step.started = yk_seconds();
    throughput->step.data = throughput->counts->data_seconds;
    throughput->step.waits = throughput->model->rank->seconds;
    throughput->step.drawing = 0;
}

void yk_throughput_add_drawing(yk_throughput *throughput, double seconds)
{
    throughput->step.drawing += seconds;
}

void yk_throughput_end_step(yk_throughput *throughput)
{
    const double seconds = yk_seconds() - throughput->step.started;
    const double waits = throughput->model->rank->seconds - throughput->step.waits;
    const double data =
        throughput->counts->data_seconds - throughput->step.data + throughput->step.drawing;
    throughput->spent.steps += seconds;
    throughput->spent.data += data;
    throughput->spent.communication += waits;
    throughput->spent.compute += seconds - data - waits;
    renew_speed(throughput);
}

void yk_throughput_add(yk_throughput *throughput, yk_time_use use, double seconds)
{
    double *totals[] = {[YK_READING_TIME] = &throughput->spent.data,
                        [YK_EVALUATION_TIME] = &throughput->spent.evaluation,
                        [YK_SAVING_TIME] = &throughput->spent.saving};
    *totals[use] += seconds;
}

double yk_throughput_runtime(const yk_throughput *throughput)
{
    return isnan(throughput->started) ? throughput->spent.run : yk_seconds() - throughput->started;
}

void yk_throughput_finish(yk_throughput *throughput)
{
    throughput->spent.run = yk_throughput_runtime(throughput);
    throughput->started = NAN;
}

yk_speed yk_throughput_for_log(yk_throughput *throughput)
{
    return speed_since(throughput, &throughput->logged);
}

static const yk_record_field fields[] = {
    {YK_RECORD_FIELD(times, "seconds", run)},
    {YK_RECORD_FIELD(times, "step_seconds", steps)},
    {YK_RECORD_FIELD(times, "data_seconds", data)},
    {YK_RECORD_FIELD(times, "compute_seconds", compute)},
    {YK_RECORD_FIELD(times, "communication_seconds", communication)},
    {YK_RECORD_FIELD(times, "evaluation_seconds", evaluation)},
    {YK_RECORD_FIELD(times, "saving_seconds", saving)},
    {0},
};

int yk_throughput_record(const yk_throughput *throughput, json_t *record)
{
    times spent = throughput->spent;
    spent.run = yk_throughput_runtime(throughput);
    return yk_record_write(record, fields, &spent);
}

int yk_throughput_restore(yk_throughput *throughput, const json_t *record)
{
    return yk_record_read(record, fields, &throughput->spent);
}

void yk_throughput_report(const yk_throughput *throughput, yoke_trainer_state *state)
{
    state->step_seconds = throughput->spent.steps;
    state->spent.data = throughput->spent.data;
    state->spent.compute = throughput->spent.compute;
    state->spent.communication = throughput->spent.communication;
    state->spent.evaluation = throughput->spent.evaluation;
    state->spent.saving = throughput->spent.saving;
    state->tokens_per_second = throughput->speed.tokens_per_second;
    state->share_of_peak_flops = throughput->speed.share_of_peak_flops;
}
