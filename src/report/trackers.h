/* Trackers send a run's log elsewhere. Each is one file that fills this table, and one line in
 * trackers.c. Once a run has started, their trouble is only a warning. */
#ifndef YK_REPORT_TRACKERS_H
#define YK_REPORT_TRACKERS_H

#include "base/json.h"
#include "options/options.h"
#include "yoke/trainer.h"

typedef struct {
    const yoke_options *options;
    const char *id;
    int64_t step; /* that training goes on from */
    bool trains;  /* if not, the tracker only adds figures, and leaves the run as it finds it */

    /* For a caller's own loop, whose figures keep their names. Otherwise both are NULL. */
    json_t *settings; /* in place of the options */
    const char *project;
} yk_tracked_run;

typedef enum { YK_RUN_FAILED, YK_RUN_INTERRUPTED, YK_RUN_FINISHED } yk_run_outcome;

typedef struct {
    /* Refuses a tracker that cannot work. Unless `*tracker` is NULL, close it even on failure. */
    int (*open)(void **tracker);
    int (*begin)(void *tracker, const yk_tracked_run *run);

    /* The figures' names last until the tracker is closed. */
    void (*log)(void *tracker, int64_t step, const yoke_metric *figures, size_t count);
    void (*close)(void *tracker, yk_run_outcome outcome);
} yk_tracker_kind;

extern const yk_tracker_kind yk_tensorboard, yk_mlflow, yk_wandb;

/* A figure's name in the section that Trainer puts it in, such as train/loss or eval/loss. */
typedef struct {
    char text[96];
} yk_tag;

yk_tag yk_tag_of(const char *name);

/* Whether trackers get the option of that number. Secrets stay out, and so does what differs only
 * because a run was resumed. */
bool yk_is_tracked_option(size_t index);

#endif
