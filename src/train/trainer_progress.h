/* How far a run of `transformers`' Trainer had come, in the terms of a checkpoint's record. */
#ifndef YK_TRAIN_TRAINER_PROGRESS_H
#define YK_TRAIN_TRAINER_PROGRESS_H

#include "base/json.h"
#include "train/schedule.h"

/* Changes the record of a run that has not begun into that of the run with this trainer_state.json.
 */
int yk_take_trainers_progress(const json_t *state, const yk_schedule *schedule, json_t *record);

#endif
