#include "checkpoint/earlier_runs.h"

#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/folder.h"
#include "checkpoint/log_file.h"
#include "hub/layout.h"

#define PREFIX "set-aside-"
#define MARK ".yoke-earlier-run.json"

enum { MARK_VERSION = 1 };

static char *place_path(const char *folder, int64_t number)
{
    char name[48];
    snprintf(name, sizeof name, PREFIX "%lld", (long long)number);
    return yk_path_join(folder, name);
}

/* A new folder gets the highest number, so that the numbers give the runs' order. */
static int make_place(const char *folder, char **place)
{
    yk_steps numbers = {0};
    int status = yk_list_numbered(folder, PREFIX, &numbers);
    const int64_t highest = numbers.count ? numbers.items[numbers.count - 1] : 0;
    free(numbers.items);
    YK_TRY(status);
    *place = place_path(folder, highest + 1);
    YK_TRY(*place ? yk_make_folders(*place) : YOKE_ENOMEM);
    json_auto_t *mark = json_pack("{si}", "format_version", MARK_VERSION);
    YK_TRY(yk_json_write(*place, MARK, mark));
    yk_log_file_link(folder, *place);
    return YOKE_OK;
}

/* A relative link has to lead one folder further up. */
static int move_checkpoint(const char *from, const char *to)
{
    char target[PATH_MAX] = "../";
    const size_t start = strlen(target);
    if (readlink(from, target + start, sizeof target - start - 1) <= 0 || target[start] == '/')
        return yk_move(from, to);
    return symlink(target, to) == 0 && unlink(from) == 0
               ? YOKE_OK
               : yk_fail_errno("cannot move %s to %s", from, to);
}

/* The newest goes last, so that after a kill the folder still resumes as it would have. */
static int set_aside(const char *folder, const yk_steps *steps, const yk_steps *spared)
{
    YK_AUTO_FREE char *place = NULL;
    size_t moved = 0;
    for (size_t i = 0; i < steps->count; i++) {
        YK_AUTO_FREE char *from = yk_checkpoint_path(folder, steps->items[i]);
        if (!from)
            return YOKE_ENOMEM;
        if (yk_has_step(spared, steps->items[i]) || yk_author_of(from) == YK_BY_NEITHER)
            continue;
        if (!place)
            YK_TRY(make_place(folder, &place));
        YK_AUTO_FREE char *to = yk_checkpoint_path(place, steps->items[i]);
        YK_TRY(to ? move_checkpoint(from, to) : YOKE_ENOMEM);
        moved++;
    }
    if (!place)
        return YOKE_OK;
    yk_log_warning("%zu checkpoint%s of an earlier run %s set aside in %s, where "
                   "--save_total_limit counts %s",
                   moved, moved == 1 ? "" : "s", moved == 1 ? "was" : "were", place,
                   moved == 1 ? "it" : "them");
    YK_TRY(yk_sync_folder(place));
    return yk_sync_folder(folder);
}

int yk_set_earlier_run_aside(const char *folder, const yk_steps *spared)
{
    yk_steps steps = {0};
    int status = yk_list_checkpoints(folder, &steps);
    if (!status)
        status = set_aside(folder, &steps, spared);
    free(steps.items);
    return status;
}

/* What a link leads to is the user's. */
static bool is_real_folder(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static bool is_there(const char *checkpoint)
{
    return is_real_folder(checkpoint) && yk_author_of(checkpoint) != YK_BY_NEITHER;
}

/* A mark that is damaged, or from a later release, lets nothing be deleted. */
static int is_marked(const char *place, bool *is_valid)
{
    YK_AUTO_FREE char *path = yk_path_join(place, MARK);
    json_auto_t *mark = NULL;
    if (!path || (yk_is_file(path) && yk_json_read(path, &mark) == YOKE_ENOMEM))
        return YOKE_ENOMEM;
    *is_valid = is_real_folder(place) &&
                json_integer_value(json_object_get(mark, "format_version")) == MARK_VERSION;
    return YOKE_OK;
}

static int add_checkpoint(const char *place, int64_t step, const yk_inputs *inputs, yk_names *list)
{
    YK_AUTO_FREE char *path = yk_checkpoint_path(place, step);
    if (!path)
        return YOKE_ENOMEM;
    return is_there(path) && !yk_input_inside(inputs, path)
               ? yk_names_push(list, yk_format("%s", path))
               : YOKE_OK;
}

static int add_place(const char *folder, int64_t number, const yk_inputs *inputs, yk_names *list)
{
    YK_AUTO_FREE char *place = place_path(folder, number);
    bool is_earlier_run = false;
    YK_TRY(place ? is_marked(place, &is_earlier_run) : YOKE_ENOMEM);
    yk_steps steps = {0};
    int status = is_earlier_run ? yk_list_checkpoints(place, &steps) : YOKE_OK;
    for (size_t i = 0; i < steps.count && !status; i++)
        status = add_checkpoint(place, steps.items[i], inputs, list);
    free(steps.items);
    return status;
}

int yk_list_earlier_runs(const char *folder, const yk_inputs *inputs, yk_names *checkpoints)
{
    yk_steps numbers = {0};
    int status = yk_list_numbered(folder, PREFIX, &numbers);
    for (size_t i = 0; i < numbers.count && !status; i++)
        status = add_place(folder, numbers.items[i], inputs, checkpoints);
    free(numbers.items);
    return status;
}

int64_t yk_count_earlier(const yk_names *checkpoints)
{
    int64_t count = 0;
    for (size_t i = 0; i < checkpoints->count; i++)
        count += is_there(checkpoints->items[i]);
    return count;
}

static int remove_if_emptied(const char *place)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_folder(place, NULL, &names));
    for (size_t i = 0; i < names.count; i++)
        if (!yk_matches("@(" MARK "|" YK_LOG_FILE ")", names.items[i]))
            return YOKE_OK;
    return yk_remove_tree(place);
}

int yk_discard_oldest_earlier(const char *folder, const yk_names *checkpoints)
{
    for (size_t i = 0; i < checkpoints->count; i++) {
        if (!is_there(checkpoints->items[i]))
            continue;
        YK_AUTO_FREE char *path = yk_format("%s", checkpoints->items[i]);
        YK_TRY(path ? yk_discard_checkpoint(folder, path) : YOKE_ENOMEM);
        if (!is_there(path))
            return remove_if_emptied(dirname(path));
    }
    return YOKE_OK;
}
