#include "train/run.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/counter_random.h"
#include "base/system.h"
#include "step/record.h"

void yk_new_run_id(char id[YOKE_RUN_ID_SIZE])
{
    const double now = yk_calendar_seconds();
    const time_t whole = (time_t)now;
    struct tm local;
    size_t used = strftime(id, YOKE_RUN_ID_SIZE, "%Y-%m-%d_%H-%M-%S", localtime_r(&whole, &local));
    snprintf(id + used, YOKE_RUN_ID_SIZE - used, "_%08x",
             (unsigned)yk_random_fold((uint64_t)(now * 1e6), (uint64_t)getpid()));
}

bool yk_is_run_id(const char *id)
{
    return id && *id && !id[strspn(id, "0123456789abcdef_-")];
}

int yk_run_record(const yk_run *run, const yoke_options *options, json_t *record)
{
    /* A name that is not UTF-8 has no spelling in JSON. */
    json_t *name = options->run_name ? json_string(options->run_name) : NULL;
    YK_TRY(yk_json_put(record, "run_name", name ? name : json_null()));
    YK_TRY(yk_json_put(record, "run_id", json_string(run->id)));
    YK_TRY(yk_json_put(record, "batch_ranks", json_integer(run->batch_ranks)));
    return yk_json_put(record, "settings",
                       run->settings ? json_incref(run->settings) : json_null());
}

int yk_run_restore(yk_run *run, const json_t *record)
{
    const char *id = json_string_value(json_object_get(record, "run_id"));
    if (!yk_is_run_id(id))
        return yk_fail_record("run_id");
    snprintf(run->id, sizeof run->id, "%s", id);
    return YOKE_OK;
}

int64_t yk_recorded_batch_ranks(const json_t *record)
{
    const int64_t ranks = json_integer_value(json_object_get(record, "batch_ranks"));
    return ranks > 0 && ranks <= INT32_MAX ? ranks : 0;
}

void yk_run_report(const yk_run *run, yoke_trainer_state *state)
{
    state->run_id = run->id;
    state->task = run->task;
    state->train_rows = run->rows;
    state->cut_rows = run->cut_rows;
    state->unlabelled_rows = run->unlabelled_rows;
    state->is_fed = run->is_fed;
    state->batch_ranks = run->batch_ranks;
    state->max_steps = run->schedule.max_steps;
    state->rows_per_step = run->schedule.rows_per_step;
    state->steps_per_epoch = run->schedule.steps_per_epoch;
    state->peak_memory = run->peak_memory;
    state->resumed_step = run->resumed_step;
    state->stopped_early = run->stopped_early;
    state->interrupted = run->interrupted;
}
