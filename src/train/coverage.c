/* Which rows each rank sees in a run. Ranks that share a split model count as one. */
#include <sys/stat.h>

#include "base/file.h"
#include "base/folder.h"
#include "train/inputs.h"
#include "train/run.h"
#include "yoke/saving.h"

/* After its first epoch, a longer run than this is counted only so far. */
enum { MOST_STEPS = 1 << 20, MOST_DRAWS = 1 << 26 };

enum { BY_NONE, BY_ONE, BY_SEVERAL, KINDS };

/* A row's mark is 0, or its one replica plus 1, or this. */
#define SHARED UINT16_MAX

static void mark(uint16_t *seen, int32_t replica, int64_t counts[KINDS])
{
    if (*seen == SHARED || *seen == replica + 1)
        return;
    int kind = *seen ? BY_ONE : BY_NONE;
    counts[kind]--;
    counts[kind + 1]++;
    *seen = *seen ? SHARED : (uint16_t)(replica + 1);
}

/* Returns how many steps the counts hold for. */
static int64_t follow_draws(yk_run *r, uint16_t *marks, int64_t counts[KINDS])
{
    const yk_schedule *schedule = &r->trainer->schedule;
    bool may_share = yoke_model_replica_count(r->trainer->model) > 1 && !r->order.owners.count;
    for (int64_t step = 0, drawn = 0; step < schedule->max_steps; step++) {
        if (!counts[BY_NONE] && !(may_share && counts[BY_ONE]))
            break;
        if (step >= schedule->steps_per_epoch && (step >= MOST_STEPS || drawn >= MOST_DRAWS))
            return step;
        const yk_draws draws = yk_order_step(&r->order, step);
        for (size_t i = 0; i < draws.count; i++, drawn++)
            mark(&marks[draws.rows[i]], draws.replicas[i], counts);
    }
    return schedule->max_steps;
}

int yk_count_coverage(yk_run *r, json_t *plan)
{
    json_int_t rows = (json_int_t)r->train->rows.count;
    int64_t counts[KINDS] = {[BY_NONE] = rows};
    YK_AUTO_FREE uint16_t *marks = yk_alloc((size_t)rows, sizeof *marks);
    if (!marks)
        return YOKE_ENOMEM;
    json_int_t steps = follow_draws(r, marks, counts);
    return yk_json_put(plan, "rows_seen",
                       json_pack("{sI sI sI sI}", "by_one_rank", (json_int_t)counts[BY_ONE],
                                 "by_several", (json_int_t)counts[BY_SEVERAL], "by_none",
                                 (json_int_t)counts[BY_NONE], "in_steps", steps));
}

static int write_order(yk_run *r, yk_atomic_file *file)
{
    int stages = r->trainer->model->params.parallelism.stages;
    for (int64_t step = 0; step < r->trainer->schedule.max_steps; step++) {
        const yk_draws draws = yk_order_step(&r->order, step);
        for (size_t i = 0; i < draws.count; i++)
            if (fprintf(file->stream, "{\"step\": %lld, \"rank\": %d, \"row\": %zu}\n",
                        (long long)step + 1, draws.replicas[i] * stages, draws.rows[i]) < 0)
                return yk_fail_errno("cannot write %s", file->path);
    }
    return YOKE_OK;
}

static int stage_order(yk_run *r, const char *staging, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(staging, name);
    yk_atomic_file file;
    YK_TRY(path ? yk_atomic_open(&file, path) : YOKE_ENOMEM);
    return yk_atomic_finish(&file, write_order(r, &file));
}

/* An empty file, as mktemp makes, has nothing to lose. */
static bool may_replace(const yoke_options *options, const char *path)
{
    struct stat info;
    return options->overwrite_output_dir ||
           (lstat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size == 0);
}

int yk_dump_order(yk_run *r, const char *path)
{
    const yoke_options *options = r->trainer->options;
    YK_AUTO_INPUTS(inputs);
    YK_TRY(yk_inputs_list(options, r->trainer->model, &inputs));
    const yk_input *input = yk_input_at(&inputs, path, false);
    if (input)
        return yk_fail(
            YOKE_EINVALID,
            "--dump_order would destroy %s, an input of this run (%s); name another file",
            input->path, input->role);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!*name || (yk_exists(path) && !yk_is_file(path)))
        return yk_fail(YOKE_EINVALID, "--dump_order needs a file's name, and %s is none", path);
    YK_AUTO_FREE char *folder =
        slash ? yk_format("%.*s", (int)(name - path), path) : yk_format(".");
    const int policy = may_replace(options, path) ? YOKE_SAVE_REPLACES : YOKE_SAVE_REFUSES;
    yoke_save *save;
    YK_TRY(folder ? yoke_save_begin(&save, folder, policy) : YOKE_ENOMEM);
    return yoke_save_finish(save, stage_order(r, yoke_save_staging(save), name));
}
