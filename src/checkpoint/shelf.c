#include "checkpoint/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "checkpoint/manifest.h"

#define PREFIX "checkpoint-"
#define STAGING ".checkpoint-being-written"
#define TRASH ".checkpoint-being-deleted"

char *yk_checkpoint_path(const char *folder, int64_t step)
{
    char name[48];
    snprintf(name, sizeof name, PREFIX "%lld", (long long)step);
    return yk_path_join(folder, name);
}

char *yk_staging_path(const char *folder)
{
    return yk_path_join(folder, STAGING);
}

/* 0 if it is not a checkpoint's name. */
static int64_t step_of(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return 0;
    const char *number = name + strlen(PREFIX);
    size_t digits = strspn(number, "0123456789");
    return digits <= 18 && !number[digits] && *number != '0' ? strtoll(number, NULL, 10) : 0;
}

static int by_step(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

int yk_list_checkpoints(const char *folder, yk_steps *steps)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return errno == ENOENT || errno == ENOTDIR ? YOKE_OK
                                                   : yk_fail_errno("cannot list %s", folder);
    int status = YOKE_OK;
    for (const struct dirent *entry; !status && (entry = readdir(entries));)
        if (step_of(entry->d_name))
            status = yk_list_push(steps, step_of(entry->d_name));
    closedir(entries);
    if (steps->count)
        qsort(steps->items, steps->count, sizeof *steps->items, by_step);
    return status;
}

static int discard(const char *folder, const char *path)
{
    YK_AUTO_FREE char *trash = yk_path_join(folder, TRASH);
    if (!trash)
        return YOKE_ENOMEM;
    if (rename(path, trash) != 0)
        return errno == ENOENT ? YOKE_OK : yk_fail_errno("cannot remove %s", path);
    return yk_remove_tree(trash);
}

int yk_commit_checkpoint(const char *folder, int64_t step)
{
    YK_AUTO_FREE char *staging = yk_staging_path(folder), *path = yk_checkpoint_path(folder, step);
    if (!staging || !path)
        return YOKE_ENOMEM;
    YK_TRY(discard(folder, path));
    if (rename(staging, path) != 0)
        return yk_fail_errno("cannot create %s", path);
    return yk_sync_folder(folder);
}

static int prune(const char *folder, const yk_steps *steps, int64_t newest, int64_t limit,
                 const int64_t kept[2])
{
    for (size_t i = 0; i < steps->count; i++)
        limit -= steps->items[i] == kept[0] || steps->items[i] == kept[1];
    for (size_t i = steps->count; i-- > 0;) {
        int64_t step = steps->items[i];
        YK_AUTO_FREE char *path = yk_checkpoint_path(folder, step);
        if (!path)
            return YOKE_ENOMEM;
        bool is_ours = yk_folder_has(path, YK_MANIFEST) || yk_folder_has(path, YK_RUN_RECORD);
        if (is_ours && step <= newest && step != kept[0] && step != kept[1] && limit-- <= 0)
            YK_TRY(discard(folder, path));
    }
    return YOKE_OK;
}

int yk_prune_checkpoints(const char *folder, int64_t newest, int64_t limit, const int64_t kept[2])
{
    yk_steps steps = {0};
    int status = yk_list_checkpoints(folder, &steps);
    if (!status)
        status = prune(folder, &steps, newest, limit, kept);
    free(steps.items);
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
                         !fnmatch("*.safetensors.[0-9]*-[0-9]*.tmp", name, 0) ||
                         !fnmatch("*.bin.[0-9]*-[0-9]*.tmp", name, 0) ||
                         !fnmatch("*.json.[0-9]*-[0-9]*.tmp", name, 0);
        YK_AUTO_FREE char *path = is_debris ? yk_path_join(folder, name) : NULL;
        if (path)
            yk_remove_tree(path);
    }
    closedir(entries);
}
