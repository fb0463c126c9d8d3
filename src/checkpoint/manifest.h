/* The list of a checkpoint's files with their checksums, by which it is known to be whole. */
#ifndef YK_CHECKPOINT_MANIFEST_H
#define YK_CHECKPOINT_MANIFEST_H

#include "base/error.h"

/* The second file holds the run's own state. docs/checkpoints.md has the format. */
#define YK_MANIFEST "yoke_checkpoint.json"
#define YK_RUN_RECORD "yoke_run.json"

enum { YK_CHECKPOINT_VERSION = 1 };

/* Lists all that the folder holds, and syncs it. */
int yk_manifest_write(const char *folder);

/* YOKE_EUNSUPPORTED if a later release wrote it. The message does not name the folder. */
int yk_manifest_check(const char *folder);

#endif
