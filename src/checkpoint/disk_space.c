/* Whether the output folder has room for what a run will save. The sizes count tensors alone, so a
 * run is refused only if it cannot fit. */
#include <math.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/meter.h"
#include "checkpoint/earlier_runs.h"
#include "checkpoint/private.h"
#include "weights/save.h"

/* Infinite where the file system does not tell. */
static double free_bytes(const char *folder)
{
    struct statvfs info;
    if (statvfs(folder, &info) != 0 || info.f_blocks == 0)
        return INFINITY;
    return (double)info.f_bavail * (double)info.f_frsize;
}

static yk_saved_bytes model_bytes(const yk_saver *saver)
{
    return yk_model_saved_bytes(saver->model, saver->options, false);
}

static yk_saved_bytes checkpoint_bytes(const yk_saver *saver)
{
    if (saver->options->save_only_model)
        return model_bytes(saver);
    const yk_saved_bytes weights = yk_model_saved_bytes(saver->model, saver->options, true);
    double state = sizeof(float) * (double)yk_optimizer_whole_size(saver->optimizer);
    return (yk_saved_bytes){.all = weights.all + state,
                            .largest_file = YK_MAX(weights.largest_file, state)};
}

double yk_checkpoint_size(const yk_saver *saver)
{
    return checkpoint_bytes(saver).all;
}

static int add_size(const char *checkpoint, double *bytes)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_tree(checkpoint, &names));
    for (size_t i = 0; i < names.count; i++) {
        YK_AUTO_FREE char *path = yk_path_join(checkpoint, names.items[i]);
        struct stat info;
        if (path && lstat(path, &info) == 0)
            *bytes += (double)info.st_size;
    }
    return YOKE_OK;
}

/* The checkpoints that are there: how many the run goes on from, and those of other runs that it
 * may delete, oldest first. */
static int list_present(const yk_saver *saver, int64_t step, int64_t *resumed, yk_names *others)
{
    const char *folder = saver->options->output_dir;
    const yk_claim *claim = &saver->claim;
    if (claim->keeps_earlier_runs)
        YK_TRY(yk_list_earlier_runs(folder, &claim->inputs, others));
    yk_steps steps = {0};
    const bool takes_trainers = claim->keeps_earlier_runs && !claim->is_resumed;
    int status = (takes_trainers ? yk_list_checkpoints : yk_list_own_checkpoints)(folder, &steps);
    for (size_t i = 0; i < steps.count && !status; i++) {
        if (claim->is_resumed)
            *resumed += steps.items[i] <= step;
        else if (!yk_has_step(&claim->spared, steps.items[i]))
            status = yk_names_push(others, yk_checkpoint_path(folder, steps.items[i]));
    }
    free(steps.items);
    return status;
}

/* The bytes of those that the run overwrites or prunes, if it has `own` checkpoints in all. */
static int measure_freed(const yk_saver *saver, const yk_names *others, int64_t own, double *bytes)
{
    const yoke_options *options = saver->options;
    int64_t going = (int64_t)others->count;
    if (!saver->overwrites && !options->overwrite_output_dir)
        going = options->save_total_limit ? going + own - options->save_total_limit : 0;
    for (int64_t i = 0; i < YK_MIN(going, (int64_t)others->count); i++)
        YK_TRY(add_size(others->items[i], bytes));
    return YOKE_OK;
}

static int check_file_size(double largest)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || largest < (double)limit.rlim_cur)
        return YOKE_OK;
    return yk_fail(YOKE_EIO,
                   "the run saves a file of %s, and this process may write only %s to one; raise "
                   "`ulimit -f`",
                   yk_show_bytes(largest).text, yk_show_bytes((double)limit.rlim_cur).text);
}

int yk_check_disk_space(const yk_saver *saver, int64_t step, int64_t checkpoints_to_come)
{
    const yoke_options *options = saver->options;
    const yk_saved_bytes model = model_bytes(saver), checkpoint = checkpoint_bytes(saver);
    const int64_t coming = checkpoints_to_come;
    int64_t resumed = 0;
    double freed = 0;
    YK_TRY(check_file_size(coming ? checkpoint.largest_file : model.largest_file));
    YK_AUTO_NAMES(others);
    YK_TRY(list_present(saver, step, &resumed, &others));
    YK_TRY(measure_freed(saver, &others, resumed + coming, &freed));

    /* Old files go only once the new ones are whole, so for a moment there is one more. */
    int64_t added = coming;
    if (options->save_total_limit && coming)
        added = YK_MIN(coming, options->save_total_limit - resumed);
    double at_end = (double)added * checkpoint.all + model.all;
    double meanwhile = (double)YK_MIN(added + 1, coming) * checkpoint.all;
    double at_first = coming ? checkpoint.all : model.all;
    double needed = YK_MAX(at_first, YK_MAX(at_end, meanwhile) - freed);
    double room = free_bytes(options->output_dir);
    if (needed <= room)
        return YOKE_OK;
    const bool has_earlier_run =
        saver->claim.keeps_earlier_runs && !options->save_total_limit && others.count > 0;
    return yk_fail(YOKE_EIO,
                   "the disk of %s has %s free, and the run needs %s: %s for the model%s%s%s; make "
                   "room%s, or choose another --output_dir",
                   options->output_dir, yk_show_bytes(room).text, yk_show_bytes(needed).text,
                   yk_show_bytes(model.all).text, coming ? ", and " : "",
                   coming ? yk_show_bytes(checkpoint.all).text : "",
                   coming ? " for each checkpoint" : "",
                   has_earlier_run ? ", let earlier runs' checkpoints go with --save_total_limit"
                   : added > 1     ? ", keep fewer with --save_total_limit"
                   : coming        ? ", give --save_strategy no"
                                   : "");
}

static bool has_room_for_checkpoint(const yk_saver *saver)
{
    return yk_checkpoint_size(saver) + model_bytes(saver).all <=
           free_bytes(saver->options->output_dir);
}

int yk_check_room_for_checkpoint(const yk_saver *saver)
{
    const yoke_options *options = saver->options;
    int64_t left = options->overwrite_output_dir ? yk_count_earlier(&saver->earlier) : 0;
    for (; left > 0 && !has_room_for_checkpoint(saver); left--) {
        yk_log_info("disk       the oldest checkpoint that was set aside goes, to make room");
        YK_TRY(yk_discard_oldest_earlier(options->output_dir, &saver->earlier));
    }
    bool may_free_more =
        options->save_total_limit || (saver->overwrites && options->overwrite_output_dir);
    if (may_free_more || has_room_for_checkpoint(saver))
        return YOKE_OK;
    return yk_fail(YOKE_EIO, "the disk has no room for both it and the final model");
}
