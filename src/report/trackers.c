/* Chooses the trackers that --report_to names, and hands them the log. */
#include "report/trackers.h"

#include "base/log.h"
#include "base/printable.h"
#include "base/system.h"
#include "train/run.h"
#include "train/tracking.h"
#include "yoke/report.h"

enum { MLFLOW, TENSORBOARD, WANDB, KINDS };

static const struct {
    const char *name;
    const yk_tracker_kind *kind;
} kinds[KINDS] = {
    [MLFLOW] = {.name = "mlflow", .kind = &yk_mlflow},
    [TENSORBOARD] = {.name = "tensorboard", .kind = &yk_tensorboard},
    [WANDB] = {.name = "wandb", .kind = &yk_wandb},
};

yk_tag yk_tag_of(const char *name)
{
    yk_tag tag;
    if (!strncmp(name, "eval_", 5) || !strncmp(name, "test_", 5))
        snprintf(tag.text, sizeof tag.text, "%.4s/%s", name, name + 5);
    else
        snprintf(tag.text, sizeof tag.text, "train/%s", name);
    return tag;
}

bool yk_is_tracked_option(size_t index)
{
    return !yk_option_is_secret(yoke_option_at(NULL, index)->name) &&
           index != YK_OPTION_resume_from_checkpoint;
}

static int choose(const yoke_options *options, bool is_chosen[KINDS])
{
    json_auto_t *names = NULL;
    YK_TRY(yk_option_items("report_to", options->report_to, &names));
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        int kind = 0;
        while (kind < KINDS && strcmp(name, kinds[kind].name) != 0)
            kind++;
        if (kind < KINDS) {
            is_chosen[kind] = true;
        } else if (!strcmp(name, "all")) {
            is_chosen[TENSORBOARD] = true;
            is_chosen[MLFLOW] |= yk_getenv("MLFLOW_TRACKING_URI") != NULL;
        } else if (strcmp(name, "none") != 0 || json_array_size(names) > 1) {
            return yk_fail(YOKE_EUNSUPPORTED,
                           "--report_to cannot have '%s'; give any of tensorboard, mlflow and "
                           "wandb, or all, or none alone",
                           yk_printable(name).text);
        }
    }
    is_chosen[TENSORBOARD] |= is_chosen[WANDB]; /* a local copy, as --logging_dir promises */
    return YOKE_OK;
}

typedef struct {
    void *open[KINDS]; /* NULL for those that were not chosen */
    bool has_begun;
    yk_run_outcome outcome;
} trackers;

static int open_all(trackers *all, const bool is_chosen[KINDS])
{
    for (int i = 0; i < KINDS; i++)
        if (is_chosen[i])
            YK_TRY(kinds[i].kind->open(&all->open[i]));
    return YOKE_OK;
}

static int begin_all(trackers *all, const yk_tracked_run *run)
{
    all->has_begun = true;
    for (int i = 0; i < KINDS; i++)
        if (all->open[i])
            YK_TRY(kinds[i].kind->begin(all->open[i], run));
    return YOKE_OK;
}

static void log_to_all(trackers *all, int64_t step, const yoke_metric *figures, size_t count)
{
    for (int i = 0; i < KINDS; i++)
        if (all->open[i])
            kinds[i].kind->log(all->open[i], step, figures, count);
}

static void close_all(trackers *all)
{
    for (int i = 0; i < KINDS; i++)
        if (all->open[i])
            kinds[i].kind->close(all->open[i], all->outcome);
}

/* Whether the state's `logs` are new at this event. */
static bool brings_logs(yoke_event event)
{
    return event == YOKE_ON_LOG || event == YOKE_ON_EVALUATE || event == YOKE_ON_OWN_LOG ||
           event == YOKE_ON_TRAIN_END;
}

static int on_event(yoke_trainer *trainer, yoke_event event, void *user)
{
    trackers *all = user;
    const yoke_trainer_state *state = yoke_trainer_get_state(trainer);
    if (event == YOKE_ON_TRAIN_BEGIN && !all->has_begun)
        return begin_all(all, &(yk_tracked_run){.options = yoke_trainer_get_options(trainer),
                                                .id = state->run_id,
                                                .step = state->step,
                                                .trains = true});
    if (all->has_begun && brings_logs(event))
        log_to_all(all, state->step, state->logs, state->log_count);
    if (event == YOKE_ON_TRAIN_END)
        all->outcome = state->interrupted ? YK_RUN_INTERRUPTED : YK_RUN_FINISHED;
    return YOKE_OK;
}

static void release(void *all)
{
    close_all(all);
    free(all);
}

static int add_callback(yoke_trainer *trainer, const bool is_chosen[KINDS])
{
    if (yoke_trainer_get_options(trainer)->logging_dir && !is_chosen[TENSORBOARD])
        yk_log_warning("--logging_dir has no effect without --report_to tensorboard or wandb");
    trackers *all = yk_alloc(1, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    all->outcome = YK_RUN_FAILED;
    int status = open_all(all, is_chosen);
    if (status)
        release(all);
    return status ? status : yoke_trainer_add_callback(trainer, on_event, all, release);
}

int yoke_trainer_add_trackers(yoke_trainer *trainer)
{
    bool is_chosen[KINDS] = {0};
    if (yk_trainer_has_trackers(trainer))
        return YOKE_OK;
    YK_TRY(choose(yoke_trainer_get_options(trainer), is_chosen));
    if (yk_trainer_is_rank_0(trainer))
        YK_TRY(add_callback(trainer, is_chosen));
    yk_trainer_note_trackers(trainer);
    return YOKE_OK;
}

struct yoke_tracker {
    trackers all;
};

int yoke_tracker_new(yoke_tracker **out, const yoke_options *options, const char *project,
                     const char *settings)
{
    char id[YOKE_RUN_ID_SIZE];
    bool is_chosen[KINDS] = {0};
    json_auto_t *parsed = json_loads(settings, 0, NULL);
    const yk_tracked_run run = {.options = yk_options_or_defaults(options),
                                .id = id,
                                .settings = parsed,
                                .project = project};
    *out = NULL;
    if (!json_is_object(parsed))
        return yk_fail(YOKE_EINVALID, "a tracked run's settings must be a JSON object");
    YK_TRY(choose(run.options, is_chosen));
    if (is_chosen[WANDB])
        return yk_fail(YOKE_EUNSUPPORTED, "a loop of your own logs to wandb through its SDK");
    yoke_tracker *tracker = yk_alloc(1, sizeof *tracker);
    if (!tracker)
        return YOKE_ENOMEM;
    tracker->all.outcome = YK_RUN_FINISHED;
    yk_new_run_id(id);
    int status = open_all(&tracker->all, is_chosen);
    if (!status)
        status = begin_all(&tracker->all, &run);
    if (status)
        yoke_tracker_free(tracker);
    else
        *out = tracker;
    return status;
}

void yoke_tracker_log(yoke_tracker *tracker, int64_t step, const yoke_metric *figures, size_t count)
{
    log_to_all(&tracker->all, step, figures, count);
}

void yoke_tracker_free(yoke_tracker *tracker)
{
    if (tracker)
        close_all(&tracker->all);
    free(tracker);
}

int yoke_trackers_log(const yoke_options *options, char run_id[YOKE_RUN_ID_SIZE], int64_t step,
                      const yoke_metric *figures, size_t count)
{
    const yk_tracked_run run = {
        .options = yk_options_or_defaults(options), .id = run_id, .step = step};
    trackers all = {.outcome = YK_RUN_FINISHED};
    bool is_chosen[KINDS] = {0};
    YK_TRY(choose(run.options, is_chosen));
    if (!*run_id)
        yk_new_run_id(run_id);
    if (!yk_is_run_id(run_id))
        return yk_fail(YOKE_EINVALID, "'%s' is not a run's id; give the state's run_id, or \"\"",
                       yk_printable(run_id).text);
    int status = open_all(&all, is_chosen);
    if (!status)
        status = begin_all(&all, &run);
    if (!status)
        log_to_all(&all, step, figures, count);
    close_all(&all);
    return status;
}
