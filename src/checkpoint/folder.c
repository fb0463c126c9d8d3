#include "checkpoint/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/folder.h"
#include "base/log.h"
#include "checkpoint/earlier_runs.h"
#include "checkpoint/log_file.h"
#include "checkpoint/manifest.h"
#include "hub/layout.h"

#define STAGING ".checkpoint-being-written"
#define TRASH ".checkpoint-being-deleted"
#define TRAINERS_FILES                                                                          \
    "@(" YK_MODEL_FILES "|" YK_OLDER_TOKENIZER_FILES "|vocab.txt|README.md|trainer_state.json|" \
    "@(tokenizer|spiece|spm|sentencepiece.bpe).model|training_args.bin|"                        \
    "@(optimizer|scheduler|scaler).pt|rng_state?(_+([0-9])).pth)"

char *yk_staging_path(const char *folder)
{
    return yk_path_join(folder, STAGING);
}

double yk_time_of(const char *checkpoint, const char *name)
{
    char path[PATH_MAX];
    struct stat info;
    snprintf(path, sizeof path, "%s/%s", checkpoint, name);
    return stat(path, &info) == 0
               ? (double)info.st_mtim.tv_sec + 1e-9 * (double)info.st_mtim.tv_nsec
               : 0;
}

/* Trainer saves into a folder that is there already, and leaves its other files. */
static bool was_overwritten_by_trainer(const char *checkpoint)
{
    const double listed = yk_time_of(checkpoint, YK_MANIFEST);
    return listed > 0 && yk_time_of(checkpoint, "trainer_state.json") > listed &&
           (yk_folder_has(checkpoint, "rng_state.pth") ||
            yk_folder_has(checkpoint, "rng_state_0.pth"));
}

yk_author yk_author_of(const char *checkpoint)
{
    if (yk_folder_has(checkpoint, YK_MANIFEST) || yk_folder_has(checkpoint, YK_RUN_RECORD))
        return was_overwritten_by_trainer(checkpoint) ? YK_BY_TRAINER : YK_BY_YOKE;
    const bool has_state = yk_folder_has(checkpoint, "trainer_state.json");
    return has_state && !yk_folder_has(checkpoint, "optimizer.safetensors") ? YK_BY_TRAINER
                                                                            : YK_BY_NEITHER;
}

int yk_list_own_checkpoints(const char *folder, yk_steps *steps)
{
    YK_TRY(yk_list_checkpoints(folder, steps));
    size_t count = steps->count;
    steps->count = 0;
    for (size_t i = 0; i < count; i++) {
        YK_AUTO_FREE char *path = yk_checkpoint_path(folder, steps->items[i]);
        if (!path)
            return YOKE_ENOMEM;
        if (yk_author_of(path) == YK_BY_YOKE)
            steps->items[steps->count++] = steps->items[i];
    }
    return YOKE_OK;
}

/* Trainer keeps no list, so its files are known by their names. A link is the user's. */
static int list_trainers_files(const char *path, yk_names *own, bool *are_all)
{
    YK_AUTO_NAMES(names);
    struct stat info;
    *are_all = false;
    if (lstat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return YOKE_OK;
    YK_TRY(yk_list_tree(path, &names));
    for (size_t i = 0; i < names.count; i++) {
        YK_AUTO_FREE char *file = yk_path_join(path, names.items[i]);
        if (!file)
            return YOKE_ENOMEM;
        if (yk_matches(TRAINERS_FILES, names.items[i]) && lstat(file, &info) == 0 &&
            S_ISREG(info.st_mode))
            YK_TRY(yk_names_push(own, yk_format("%s", names.items[i])));
    }
    *are_all = own->count == names.count;
    return YOKE_OK;
}

int yk_discard_checkpoint(const char *folder, const char *path)
{
    YK_AUTO_FREE char *trash = yk_path_join(folder, TRASH);
    YK_AUTO_NAMES(own);
    bool is_all_own;
    if (!trash)
        return YOKE_ENOMEM;
    YK_TRY(yk_author_of(path) == YK_BY_TRAINER ? list_trainers_files(path, &own, &is_all_own)
                                               : yk_manifest_own_files(path, &own, &is_all_own));
    if (is_all_own)
        return yk_remove_tree(rename(path, trash) == 0 ? trash : path);
    for (size_t i = 0; i < own.count; i++) {
        YK_AUTO_FREE char *file = yk_path_join(path, own.items[i]);
        YK_TRY(file ? yk_remove_tree(file) : YOKE_ENOMEM);
    }
    return YOKE_OK;
}

static int set_aside(const char *folder, int64_t step, char **place)
{
    YK_AUTO_FREE char *name = yk_format(YK_CHECKPOINT_PREFIX "%lld", (long long)step);
    return name ? yk_set_aside(folder, name, place) : YOKE_ENOMEM;
}

/* Clears the path of a new checkpoint. `*is_taken` says that an atomic exchange has put the staged
 * one there already. */
static int make_way(const char *folder, int64_t step, bool may_replace, bool *is_taken)
{
    YK_AUTO_FREE char *staging = yk_staging_path(folder), *path = yk_checkpoint_path(folder, step);
    YK_AUTO_FREE char *place = NULL;
    YK_AUTO_NAMES(own);
    bool is_all_own;
    YK_TRY(staging && path ? yk_manifest_own_files(path, &own, &is_all_own) : YOKE_ENOMEM);
    if (may_replace && is_all_own) {
        *is_taken = renameat2(AT_FDCWD, staging, AT_FDCWD, path, RENAME_EXCHANGE) == 0;
        return *is_taken ? yk_remove_tree(staging) : yk_discard_checkpoint(folder, path);
    }
    YK_TRY(set_aside(folder, step, &place));
    yk_log_warning("%s was in the way of a new checkpoint, so it is now in %s", path, place);
    return YOKE_OK;
}

/* Whether the folder has only files that can lie beside the staged ones, and no model of its own.
 */
static int can_join(const char *staging, const char *path, bool *can)
{
    YK_AUTO_NAMES(names);
    struct stat info;
    *can = lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
    if (*can)
        YK_TRY(yk_list_folder(path, NULL, &names));
    for (size_t i = 0; i < names.count && *can; i++) {
        YK_AUTO_FREE char *staged = yk_path_join(staging, names.items[i]);
        if (!staged)
            return YOKE_ENOMEM;
        *can = !yk_exists(staged) && !yk_matches(YK_MODEL_FILES, names.items[i]);
    }
    return YOKE_OK;
}

/* The list goes first, so that after a kill it tells which files are missing. */
static int join(const char *staging, const char *path)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_move_entry(staging, path, YK_MANIFEST));
    YK_TRY(yk_list_folder(staging, NULL, &names));
    for (size_t i = 0; i < names.count; i++)
        YK_TRY(yk_move_entry(staging, path, names.items[i]));
    YK_TRY(yk_sync_folder(path));
    return yk_remove_tree(staging);
}

int yk_commit_checkpoint(const char *folder, int64_t step, yk_if_present rule)
{
    YK_AUTO_FREE char *staging = yk_staging_path(folder), *path = yk_checkpoint_path(folder, step);
    bool is_taken = false;
    if (!staging || !path)
        return YOKE_ENOMEM;
    if (rule == YK_JOINS)
        YK_TRY(can_join(staging, path, &is_taken));
    if (is_taken)
        YK_TRY(join(staging, path));
    else if (yk_exists(path))
        YK_TRY(make_way(folder, step, rule == YK_REPLACES, &is_taken));
    if (!is_taken)
        YK_TRY(yk_move(staging, path));
    return yk_sync_folder(folder);
}

bool yk_has_step(const yk_steps *steps, int64_t step)
{
    for (size_t i = 0; i < steps->count; i++)
        if (steps->items[i] == step)
            return true;
    return false;
}

/* The oldest go first, so that a kill leaves the newest. */
static int prune(const char *folder, const yk_steps *steps, const yk_retention *rule)
{
    int64_t excess = yk_count_earlier(rule->earlier) - rule->limit;
    for (size_t i = 0; i < steps->count; i++)
        excess += !yk_has_step(rule->spared, steps->items[i]);
    for (int64_t left = yk_count_earlier(rule->earlier); left > 0 && excess > 0; left--, excess--)
        YK_TRY(yk_discard_oldest_earlier(folder, rule->earlier));
    for (size_t i = 0; i < steps->count && excess > 0; i++) {
        int64_t step = steps->items[i];
        if (step == rule->kept[0] || step == rule->kept[1] || yk_has_step(rule->spared, step))
            continue;
        YK_AUTO_FREE char *path = yk_checkpoint_path(folder, step);
        YK_TRY(path ? yk_discard_checkpoint(folder, path) : YOKE_ENOMEM);
        excess--;
    }
    return YOKE_OK;
}

int yk_prune_checkpoints(const char *folder, const yk_retention *rule)
{
    yk_steps steps = {0};
    int status = yk_list_own_checkpoints(folder, &steps);
    if (!status)
        status = prune(folder, &steps, rule);
    free(steps.items);
    return status;
}

static int set_checkpoint_aside(const char *folder, int64_t step, char **place)
{
    YK_AUTO_FREE char *path = yk_checkpoint_path(folder, step);
    if (!path)
        return YOKE_ENOMEM;
    return yk_author_of(path) == YK_BY_NEITHER ? YOKE_OK : set_aside(folder, step, place);
}

/* The newest goes last, so that after a kill the folder still resumes as it would have. */
int yk_set_later_checkpoints_aside(const char *folder, int64_t step, const yk_steps *spared)
{
    YK_AUTO_FREE char *place = NULL;
    yk_steps steps = {0};
    int status = yk_list_checkpoints(folder, &steps);
    for (size_t i = 0; i < steps.count && !status; i++)
        if (steps.items[i] > step && !yk_has_step(spared, steps.items[i]))
            status = set_checkpoint_aside(folder, steps.items[i], &place);
    free(steps.items);
    if (!status && place) {
        yk_log_file_link(folder, place);
        yk_log_info("set aside  the checkpoints after step %lld are now in %s", (long long)step,
                    place);
    }
    return status;
}

void yk_clear_debris(const char *folder)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        bool is_debris = !strcmp(name, STAGING) || !strcmp(name, TRASH) ||
                         !fnmatch(YK_LOG_FILE ".*.tmp", name, 0);
        YK_AUTO_FREE char *path = is_debris ? yk_path_join(folder, name) : NULL;
        if (path)
            yk_remove_tree(path);
    }
    closedir(entries);
}
