#include "hub/repo.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "hub/names.h"
#include "hub/snapshot.h"
#include "yoke/hub.h"
#include "yoke/saving.h"

struct yk_repo {
    char *name, *revision;
    yk_snapshot *snapshot; /* NULL for a local folder */
};

static int locate(yk_repo *repo, const yoke_options *options)
{
    const char *name = repo->name;
    if (yk_is_folder(name)) {
        /* Not an error: the revision may be meant for the run's other repository. */
        if (strcmp(repo->revision, "main") != 0)
            yk_log_warning("%s is a local folder, so --model_revision does not apply to it", name);
        return yoke_save_recover(name);
    }
    if (yk_is_file(name))
        return yk_fail(YOKE_EINVALID, "%s is a file; give the folder that holds the model", name);
    if (!yk_is_repo_name(name))
        return yk_fail(YOKE_ENOTFOUND,
                       "there is no folder %s; check the path, or give a Hub name such as "
                       "openai-community/gpt2",
                       yk_printable(name).text);
    if (!yk_is_inner_path(repo->revision))
        return yk_fail(YOKE_EINVALID, "--model_revision \"%s\" is not a branch, tag or commit",
                       yk_printable(repo->revision).text);
    return yk_snapshot_open(&repo->snapshot, name, repo->revision, options);
}

int yk_repo_open(yk_repo **out, const char *name_or_path, const yoke_options *options)
{
    *out = NULL;
    if (!name_or_path || !*name_or_path)
        return yk_fail(YOKE_EINVALID, "no model is named; give a folder or a Hub name");
    yk_repo *repo = yk_alloc(1, sizeof *repo);
    if (!repo)
        return YOKE_ENOMEM;
    repo->name = yk_format("%s", name_or_path);
    repo->revision =
        yk_format("%s", options && options->model_revision ? options->model_revision : "main");
    int status = repo->name && repo->revision ? locate(repo, options) : YOKE_ENOMEM;
    if (status)
        yk_repo_close(repo);
    else
        *out = repo;
    return status;
}

void yk_repo_close(yk_repo *repo)
{
    if (!repo)
        return;
    yk_snapshot_close(repo->snapshot);
    free(repo->name);
    free(repo->revision);
    free(repo);
}

const char *yk_repo_name(const yk_repo *repo)
{
    return repo->name;
}

static int get_local(const char *folder, const char *file_name, yk_need need, char **path)
{
    char *joined = yk_path_join(folder, file_name);
    if (!joined)
        return YOKE_ENOMEM;
    if (yk_is_file(joined)) {
        *path = joined;
        return YOKE_OK;
    }
    struct stat info;
    int status = YOKE_OK;
    if (lstat(joined, &info) == 0) /* as when a snapshot is copied without its blobs */
        status = yk_fail(YOKE_EINVALID, "%s is %s", joined,
                         S_ISLNK(info.st_mode) && stat(joined, &info) != 0
                             ? "a broken link; copy the model again, with `cp -L`"
                             : "not a regular file");
    else if (errno != ENOENT && errno != ENOTDIR)
        status = yk_fail_errno("cannot read %s", joined);
    else if (need == YK_NEED_FILE)
        status = yk_fail(YOKE_ENOTFOUND, "the folder %s has no %s; check that it holds the model",
                         folder, file_name);
    free(joined);
    return status;
}

static int get(yk_repo *repo, const char *file_name, yk_need need, char **path)
{
    *path = NULL;
    if (!file_name || !yk_is_inner_path(file_name))
        return yk_fail(YOKE_EINVALID, "\"%s\" is not the name of a file inside %s",
                       yk_printable(file_name ? file_name : "").text, repo->name);
    return repo->snapshot ? yk_snapshot_get(repo->snapshot, file_name, need, path)
                          : get_local(repo->name, file_name, need, path);
}

int yk_repo_find(yk_repo *repo, const char *file_name, char **path)
{
    return get(repo, file_name, YK_NEED_IF_THERE, path);
}

int yk_repo_require(yk_repo *repo, const char *file_name, char **path)
{
    return get(repo, file_name, YK_NEED_FILE, path);
}

int yk_repo_has(yk_repo *repo, const char *file_name, bool *found)
{
    YK_AUTO_FREE char *path = NULL;
    int status = get(repo, file_name, YK_NEED_ANSWER, &path);
    *found = path;
    return status;
}

int yoke_hub_download(char **path, const char *name_or_path, const char *file_name,
                      const yoke_options *options)
{
    yk_repo *repo;
    *path = NULL;
    YK_TRY(yk_repo_open(&repo, name_or_path, options));
    int status = yk_repo_require(repo, file_name, path);
    yk_repo_close(repo);
    return status;
}
