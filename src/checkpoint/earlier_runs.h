/* The checkpoints of earlier runs into one output folder. Each run's lie in a folder set-aside-N
 * with a mark, which tells them from what was set aside for other reasons and is never deleted. */
#ifndef YK_CHECKPOINT_EARLIER_RUNS_H
#define YK_CHECKPOINT_EARLIER_RUNS_H

#include "checkpoint/inputs.h"
#include "hub/checkpoints.h"

/* Moves yoke's and Trainer's checkpoints, but for the spared, into a new such folder, and says so.
 */
int yk_set_earlier_run_aside(const char *folder, const yk_steps *spared);

/* Adds the paths of the checkpoints in such folders, oldest first, but none that holds an input. */
int yk_list_earlier_runs(const char *folder, const yk_inputs *inputs, yk_names *checkpoints);

/* How many of that list are still there; and deleting the first of them. */
int64_t yk_count_earlier(const yk_names *checkpoints);
int yk_discard_oldest_earlier(const char *folder, const yk_names *checkpoints);

#endif
