/* The speed of a run's steps, and how hard they work the devices. */
#ifndef YK_TRAIN_THROUGHPUT_H
#define YK_TRAIN_THROUGHPUT_H

#include "backend/device.h"
#include "yoke/trainer.h"

/* The totals at some moment. */
typedef struct {
    double tokens, flops, seconds;
} yk_mark;

typedef struct {
    yk_mark shown, logged;
    double peak_flops; /* of all ranks */
    double own_peak;   /* of this one */
    yk_usage usage;    /* of this one */
    double usage_time;
    bool has_reading;
} yk_throughput;

int yk_throughput_start(yoke_trainer *trainer);

/* This rank's, renewed about once a second while the built-in loop runs. */
yk_usage yk_throughput_usage(yoke_trainer *trainer);

/* After each step. Renews the state's speed as often. */
void yk_throughput_update(yoke_trainer *trainer);

/* The speed since the mark, which then moves to now. */
void yk_throughput_read(const yoke_trainer *trainer, yk_mark *since, double *tokens_per_second,
                        double *share_of_peak);

#endif
