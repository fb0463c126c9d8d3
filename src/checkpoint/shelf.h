/* The checkpoint-STEP folders of one output folder. Each appears, and goes, in a single rename. */
#ifndef YK_CHECKPOINT_SHELF_H
#define YK_CHECKPOINT_SHELF_H

#include "base/memory.h"

typedef YK_LIST(int64_t) yk_steps;

/* Release both with free(). The second is where a checkpoint is written before it is whole. */
char *yk_checkpoint_path(const char *folder, int64_t step);
char *yk_staging_path(const char *folder);

/* In rising order, whoever wrote them. A folder that is not there has none. */
int yk_list_checkpoints(const char *folder, yk_steps *steps);

/* Makes what is staged that step's checkpoint, in place of any other. */
int yk_commit_checkpoint(const char *folder, int64_t step);

/* Deletes yoke's oldest checkpoints up to step `newest` until `limit` are left, but none in `kept`.
 */
int yk_prune_checkpoints(const char *folder, int64_t newest, int64_t limit, const int64_t kept[2]);

/* Deletes what a killed run left half written or half deleted. Hold the folder's lock. */
void yk_clear_debris(const char *folder);

#endif
