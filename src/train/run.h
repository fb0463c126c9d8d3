/* What a run is: its name, its data, its schedule, and how it ended. */
#ifndef YK_TRAIN_RUN_H
#define YK_TRAIN_RUN_H

#include "base/json.h"
#include "train/schedule.h"
#include "yoke/trainer.h"

/* The loop fills it in. Until then, only `task` and `batch_ranks` are set. */
typedef struct {
    char id[YOKE_RUN_ID_SIZE];
    const char *task;
    int64_t rows, cut_rows, unlabelled_rows; /* of the training data */
    bool is_fed;

    int64_t batch_ranks; /* that the per-device batch size is multiplied by */
    yk_schedule schedule;
    json_t *settings; /* see checkpoint/settings.h */
    size_t peak_memory;

    int64_t resumed_step;
    bool stopped_early, interrupted;
} yk_run;

/* The local time, and a random part. */
void yk_new_run_id(char id[YOKE_RUN_ID_SIZE]);

/* An id becomes a folder's name, and part of a query. */
bool yk_is_run_id(const char *id);

int yk_run_record(const yk_run *run, const yoke_options *options, json_t *record);
int yk_run_restore(yk_run *run, const json_t *record);

/* The `batch_ranks` of the run that wrote the record; or 0. */
int64_t yk_recorded_batch_ranks(const json_t *record);

void yk_run_report(const yk_run *run, yoke_trainer_state *state);

#endif
