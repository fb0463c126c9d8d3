/* The checkpoint-STEP folders of one output folder. Each appears, and goes, in a single rename. */
#ifndef YK_CHECKPOINT_FOLDER_H
#define YK_CHECKPOINT_FOLDER_H

#include "hub/checkpoints.h"

/* Where a checkpoint is written before it is whole. Release it with free(). */
char *yk_staging_path(const char *folder);

/* yk_list_checkpoints() with only yoke's, whole or damaged. */
int yk_list_own_checkpoints(const char *folder, yk_steps *steps);

/* Makes what is staged that step's checkpoint. Any folder of that name is set aside, unless it is
 * all yoke's and may be replaced. */
int yk_commit_checkpoint(const char *folder, int64_t step, bool may_replace);

/* Deletes yoke's oldest checkpoints until `limit` are left. Those in `kept` stay, and count; those
 * in `spared` stay, and do not. Files that yoke did not write stay where they are. */
int yk_prune_checkpoints(const char *folder, int64_t limit, const int64_t kept[2],
                         const yk_steps *spared);

/* Moves yoke's checkpoints after `step` into a new folder, and says so. */
int yk_set_later_checkpoints_aside(const char *folder, int64_t step);

/* Deletes what a killed run left half written or half deleted. Hold the folder's lock. */
void yk_clear_debris(const char *folder);

#endif
