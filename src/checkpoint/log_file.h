/* A long log, which checkpoints share so that each need not repeat it. The file only grows, and a
 * checkpoint's record says how much of it is that checkpoint's. */
#ifndef YK_CHECKPOINT_LOG_FILE_H
#define YK_CHECKPOINT_LOG_FILE_H

#include "base/hash.h"

#define YK_LOG_FILE ".yoke-log.jsonl"

/* What this run has written. All zeros is nothing. */
typedef struct {
    yk_hash hash;
    size_t entries;
} yk_log_file;

/* Adds the entries of `log` that the folder's file lacks. The first call, and the first after a
 * failure, replaces the file. `*mark` is what a record keeps under "log". */
int yk_log_file_extend(yk_log_file *file, const char *folder, const json_t *log, json_t **mark);

/* Gives `to` a hard link to the file of `from`, if both exist and the file system has links. */
void yk_log_file_link(const char *from, const char *to);
void yk_log_file_unlink(const char *checkpoint);

/* Gives a checkpoint's trainer_state.json its whole log_history, if the record has a mark. Without
 * the file in or beside the checkpoint, it warns and leaves the last entries. */
int yk_log_file_restore(const char *checkpoint, const json_t *record, json_t *state);

#endif
