/* The list of a checkpoint's files with their checksums, by which it is known to be whole. */
#ifndef YK_CHECKPOINT_MANIFEST_H
#define YK_CHECKPOINT_MANIFEST_H

#include "hub/checkpoints.h"

/* docs/checkpoints.md has the format. */
#define YK_MANIFEST "yoke_checkpoint.json"

enum { YK_CHECKPOINT_VERSION = 1 };

/* Lists all that the folder holds, and syncs it. */
int yk_manifest_write(const char *folder);

/* The same for a staging folder, with the files of `folder` that will lie beside its own. */
int yk_manifest_stage(const char *staging, const char *folder);

/* The checkpoint's files that are as yoke wrote them, and whether it holds no others. */
int yk_manifest_own_files(const char *folder, yk_names *own, bool *are_all);

/* YOKE_EUNSUPPORTED if a later release wrote it. The message does not name the folder. */
int yk_manifest_check(const char *folder);

#endif
