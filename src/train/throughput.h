/* Where a run's time goes, and how fast its steps are. */
#ifndef YK_TRAIN_THROUGHPUT_H
#define YK_TRAIN_THROUGHPUT_H

#include "step/stepper.h"

typedef struct yk_throughput yk_throughput;

/* `counts` is the stepper's. The arguments must outlive it. */
int yk_throughput_new(yk_throughput **out, const yoke_model *model, const yk_step_counts *counts);
void yk_throughput_free(yk_throughput *throughput);

/* Every rank calls it before the first step. */
int yk_throughput_start(yk_throughput *throughput);

/* Around each step, whose time they divide among data, compute and communication. */
void yk_throughput_begin_step(yk_throughput *throughput);
void yk_throughput_end_step(yk_throughput *throughput);

/* Within a step: time that the loop itself spent on choosing the rows. */
void yk_throughput_add_drawing(yk_throughput *throughput, double seconds);

/* Time outside the steps. */
typedef enum { YK_READING_TIME, YK_EVALUATION_TIME, YK_SAVING_TIME } yk_time_use;
void yk_throughput_add(yk_throughput *throughput, yk_time_use use, double seconds);

/* Since the run started, as if it had never been broken off. */
double yk_throughput_runtime(const yk_throughput *throughput);
void yk_throughput_finish(yk_throughput *throughput);

typedef struct {
    double tokens_per_second, share_of_peak_flops;
} yk_speed;

/* Over the steps since the last call. */
yk_speed yk_throughput_for_log(yk_throughput *throughput);

int yk_throughput_record(const yk_throughput *throughput, json_t *record);
int yk_throughput_restore(yk_throughput *throughput, const json_t *record);
void yk_throughput_report(const yk_throughput *throughput, yoke_trainer_state *state);

#endif
