/* The speed of a run's steps, and how hard they work the device. */
#ifndef YK_TRAIN_GAUGE_H
#define YK_TRAIN_GAUGE_H

#include "yoke/trainer.h"

/* The totals at some moment. */
typedef struct {
    double tokens, flops, seconds;
} yk_mark;

typedef struct {
    yk_mark shown, logged;
    double peak_flops;
    bool has_reading;
} yk_gauge;

void yk_gauge_start(yoke_trainer *trainer);

/* After each step. Renews the state's readings about once a second. */
void yk_gauge_update(yoke_trainer *trainer);

/* The speed since the mark, which then moves to now. */
void yk_gauge_read(const yoke_trainer *trainer, yk_mark *since, double *tokens_per_second,
                   double *share_of_peak);

#endif
