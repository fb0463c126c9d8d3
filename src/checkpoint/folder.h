/* The checkpoint-STEP folders of one output folder. Each appears, and goes, in a single rename. */
#ifndef YK_CHECKPOINT_FOLDER_H
#define YK_CHECKPOINT_FOLDER_H

#include "hub/checkpoints.h"

/* Where a checkpoint is written before it is whole. Release it with free(). */
char *yk_staging_path(const char *folder);

typedef enum { YK_BY_NEITHER, YK_BY_YOKE, YK_BY_TRAINER } yk_author;

/* Who wrote the checkpoint, whether it is whole or damaged. The second is `transformers`' Trainer.
 */
yk_author yk_author_of(const char *checkpoint);

/* When one of its files was last written, in seconds; or 0. */
double yk_time_of(const char *checkpoint, const char *name);

/* yk_list_checkpoints() with only yoke's, whole or damaged. */
int yk_list_own_checkpoints(const char *folder, yk_steps *steps);

/* What a new checkpoint does to a folder of its name. Where it cannot, it sets that aside. */
typedef enum {
    YK_SETS_ASIDE,
    YK_REPLACES, /* if all of it is yoke's */
    YK_JOINS,    /* if it has only other files, which a script has put there for this checkpoint */
} yk_if_present;

/* Makes what is staged that step's checkpoint. */
int yk_commit_checkpoint(const char *folder, int64_t step, yk_if_present rule);

bool yk_has_step(const yk_steps *steps, int64_t step);

/* Deletes a checkpoint's own files, and then its folder if it has no others. `folder` is the output
 * folder. */
int yk_discard_checkpoint(const char *folder, const char *path);

/* Which checkpoints stay. */
typedef struct {
    int64_t limit;
    int64_t kept[2];         /* these stay, and count */
    const yk_steps *spared;  /* these stay, and do not */
    const yk_names *earlier; /* those of earlier runs, which count, and go first */
} yk_retention;

/* Deletes the oldest until `limit` are left. In the folder itself, only yoke's count. */
int yk_prune_checkpoints(const char *folder, const yk_retention *rule);

/* Moves the checkpoints after `step` into a new folder, and says so. */
int yk_set_later_checkpoints_aside(const char *folder, int64_t step, const yk_steps *spared);

/* Deletes what a killed run left half written or half deleted. Hold the folder's lock. */
void yk_clear_debris(const char *folder);

#endif
