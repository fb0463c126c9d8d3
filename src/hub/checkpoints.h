/* Where checkpoints lie in an output folder, and which of them --resume_from_checkpoint means. */
#ifndef YK_HUB_CHECKPOINTS_H
#define YK_HUB_CHECKPOINTS_H

#include "base/folder.h"
#include "options/options.h"

#define YK_CHECKPOINT_PREFIX "checkpoint-"

/* The file that holds a run's own state. docs/checkpoints.md has its format. */
#define YK_RUN_RECORD "yoke_run.json"

typedef YK_LIST(int64_t) yk_steps;

/* Release it with free(). */
char *yk_checkpoint_path(const char *folder, int64_t step);

/* The number that follows `prefix` to the end of the name; or 0. */
int64_t yk_number_in(const char *name, const char *prefix);

/* Those numbers of a folder's entries, in rising order. */
int yk_list_numbered(const char *folder, const char *prefix, yk_steps *steps);

/* In rising order, whoever wrote them. A folder that is not there has none. */
int yk_list_checkpoints(const char *folder, yk_steps *steps);

typedef enum {
    YK_RESUME_NEVER,
    YK_RESUME_AUTO,   /* the output folder's newest, if there is one, and only exactly */
    YK_RESUME_NEWEST, /* the same, but there must be one, and settings may have changed */
    YK_RESUME_PATH,
} yk_resume_mode;

yk_resume_mode yk_resume_mode_of(const yoke_options *options);

/* The paths that the options would resume from, in the order in which to try them. */
int yk_resume_candidates(const yoke_options *options, yk_names *paths);

/* Whether those lie in the output folder. */
bool yk_resumes_in_place(const yoke_options *options);

#endif
