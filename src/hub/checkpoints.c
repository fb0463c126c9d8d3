#include "hub/checkpoints.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "options/value.h"

char *yk_checkpoint_path(const char *folder, int64_t step)
{
    char name[48];
    snprintf(name, sizeof name, YK_CHECKPOINT_PREFIX "%lld", (long long)step);
    return yk_path_join(folder, name);
}

int64_t yk_number_in(const char *name, const char *prefix)
{
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return 0;
    const char *number = name + strlen(prefix);
    size_t digits = strspn(number, "0123456789");
    return digits <= 18 && !number[digits] && *number != '0' ? strtoll(number, NULL, 10) : 0;
}

static int by_step(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

int yk_list_numbered(const char *folder, const char *prefix, yk_steps *steps)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return errno == ENOENT || errno == ENOTDIR ? YOKE_OK
                                                   : yk_fail_errno("cannot list %s", folder);
    int status = YOKE_OK;
    for (const struct dirent *entry; !status && (entry = readdir(entries));)
        if (yk_number_in(entry->d_name, prefix))
            status = yk_list_push(steps, yk_number_in(entry->d_name, prefix));
    closedir(entries);
    if (steps->count)
        qsort(steps->items, steps->count, sizeof *steps->items, by_step);
    return status;
}

int yk_list_checkpoints(const char *folder, yk_steps *steps)
{
    return yk_list_numbered(folder, YK_CHECKPOINT_PREFIX, steps);
}

yk_resume_mode yk_resume_mode_of(const yoke_options *options)
{
    const char *value = options->resume_from_checkpoint;
    bool is_true = false;
    if (!value || yk_parse_bool(value, &is_true))
        return is_true ? YK_RESUME_NEWEST : YK_RESUME_NEVER;
    return strcmp(value, "auto") == 0 ? YK_RESUME_AUTO : YK_RESUME_PATH;
}

int yk_resume_candidates(const yoke_options *options, yk_names *paths)
{
    const yk_resume_mode mode = yk_resume_mode_of(options);
    if (mode == YK_RESUME_NEVER)
        return YOKE_OK;
    if (mode == YK_RESUME_PATH)
        return yk_names_push(paths, yk_format("%s", options->resume_from_checkpoint));
    yk_steps steps = {0};
    int status = yk_list_checkpoints(options->output_dir, &steps);
    for (size_t i = steps.count; i > 0 && !status; i--)
        status = yk_names_push(paths, yk_checkpoint_path(options->output_dir, steps.items[i - 1]));
    free(steps.items);
    return status;
}

bool yk_resumes_in_place(const yoke_options *options)
{
    const yk_resume_mode mode = yk_resume_mode_of(options);
    if (mode != YK_RESUME_PATH)
        return mode != YK_RESUME_NEVER;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s/..", options->resume_from_checkpoint);
    return yk_is_same_file(parent, options->output_dir);
}
