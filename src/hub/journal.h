/* A write-ahead journal for moving a save's files into their folder. Once it is written the save
 * counts as made: whoever finds it after a kill carries it out. The config leaves first and comes
 * back last, so no reader takes a mixture of old and new files for a model. */
#ifndef YK_HUB_JOURNAL_H
#define YK_HUB_JOURNAL_H

#include "base/json.h"

#define YK_STAGING_PREFIX ".yoke-staging-"

typedef struct {
    const char *staging; /* its name in the folder; it also holds the new list of written files */
    json_t *files;       /* the new files' checksums, by their names */
    json_t *stale;       /* for each old file that is outdated, whether it must go even if it is
                            not yoke's */
    int replaces;        /* whether a new file may replace one that is not yoke's */
} yk_journal;

/* Writes the journal, and carries it out. `*is_written` tells that the staged files must stay. */
int yk_journal_commit(const char *folder, const yk_journal *journal, bool *is_written);

/* Carries out the folder's journal, if it has one. Hold the lock. */
int yk_journal_replay(const char *folder);

/* Waits for other saves into the folder. Returns what to close(), or -1 where nothing can be
 * locked. */
int yk_lock_saves(const char *folder);

#endif
