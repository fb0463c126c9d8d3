#include "hub/staging.h"

#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/printable.h"
#include "hub/journal.h"
#include "hub/layout.h"
#include "hub/names.h"
#include "hub/written.h"

struct yoke_save {
    char *folder, *staging;
    int lock;
    int policy;
    bool is_run, is_journaled;
};

/* Every program that loads the model by its Hub name would get the new files. */
static int refuse_hub_cache(const char *folder)
{
    YK_AUTO_FREE char *real = realpath(folder, NULL);
    if (real && yk_matches("*/@(models|datasets)--*/@(snapshots/*|blobs)", real))
        return yk_fail(YOKE_EINVALID, "%s is in the Hub's cache, which yoke never saves into",
                       folder);
    return YOKE_OK;
}

/* Under the lock, any other staging folder is that of a save that was killed. */
static int clear_killed_saves(const char *folder)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_folder(folder, NULL, &names));
    for (size_t i = 0; i < names.count; i++) {
        if (!yk_matches("@(" YK_STAGING_PREFIX "*|.yoke-journal.json.*.tmp)", names.items[i]))
            continue;
        YK_AUTO_FREE char *path = yk_path_join(folder, names.items[i]);
        if (path)
            yk_remove_tree(path);
    }
    return YOKE_OK;
}

static int open_staging(yoke_save *save, const char *folder)
{
    if (!*folder)
        return yk_fail(YOKE_EINVALID, "the name of the folder to save in is empty");
    YK_TRY(yk_make_folders(folder));
    YK_TRY(refuse_hub_cache(folder));
    save->lock = yk_lock_saves(folder);
    YK_TRY(yk_journal_replay(folder));
    if (save->lock >= 0)
        YK_TRY(clear_killed_saves(folder));
    YK_AUTO_FREE char *staging = yk_path_join(folder, YK_STAGING_PREFIX "XXXXXX");
    if (!staging || !(save->folder = yk_format("%s", folder)))
        return YOKE_ENOMEM;
    if (!mkdtemp(staging))
        return yk_fail_errno("cannot write in %s", folder);
    save->staging = staging;
    staging = NULL;
    return YOKE_OK;
}

int yoke_save_begin(yoke_save **out, const char *folder, int policy)
{
    *out = NULL;
    yoke_save *save = yk_alloc(1, sizeof *save);
    if (!save)
        return YOKE_ENOMEM;
    *save = (yoke_save){.lock = -1, .policy = policy};
    int status = open_staging(save, folder);
    if (status)
        yoke_save_finish(save, status);
    else
        *out = save;
    return status;
}

int yk_save_begin_run(yoke_save **out, const char *folder, const yoke_options *options)
{
    YK_TRY(yoke_save_begin(
        out, folder, options->overwrite_output_dir ? YOKE_SAVE_REPLACES : YOKE_SAVE_SETS_ASIDE));
    (*out)->is_run = true;
    return YOKE_OK;
}

const char *yoke_save_staging(const yoke_save *save)
{
    return save->staging;
}

/* A caller's own files may not have reached the disk yet. */
static int add_file(const char *staging, const char *name, json_t *files)
{
    YK_AUTO_FREE char *path = yk_path_join(staging, name);
    yk_digest digest;
    YK_TRY(path ? yk_digest_of_file(path, &digest) : YOKE_ENOMEM);
    YK_TRY(yk_sync_file(path));
    if (!yk_is_inner_path(name) || strcmp(yk_printable(name).text, name) != 0 ||
        json_object_set_new(files, name, json_string(digest.text)) != 0)
        return yk_fail(YOKE_EINVALID, "cannot save a file named %s; choose a plain UTF-8 name",
                       name);
    return YOKE_OK;
}

static int list_staged(const char *staging, json_t *files)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_tree(staging, &names));
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], YK_WRITTEN_LIST) != 0) /* of a save into the staging folder */
            YK_TRY(add_file(staging, names.items[i], files));
    return YOKE_OK;
}

static yk_staleness staleness_of(const yoke_save *save, const char *old_name, json_t *files,
                                 const json_t *written)
{
    yk_staleness worst = YK_UNRELATED;
    const char *name;
    json_t *checksum;
    json_object_foreach (files, name, checksum) {
        const yk_occasion occasion = {save->is_run,
                                      !json_equal(checksum, json_object_get(written, name))};
        yk_staleness staleness = yk_staleness_of(old_name, name, occasion);
        worst = YK_MAX(worst, staleness);
    }
    return worst;
}

static int list_stale(const yoke_save *save, const json_t *written, const yk_journal *journal)
{
    /* Without a list, the earlier run's files cannot be deleted, and must not stay. */
    bool clears_all = save->is_run && yk_has_unlisted_run(save->folder, written);
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_model_folder(save->folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (json_object_get(journal->files, name))
            continue;
        yk_staleness staleness = staleness_of(save, name, journal->files, written);
        if (staleness != YK_UNRELATED)
            YK_TRY(yk_json_put(journal->stale, name,
                               json_boolean(clears_all || staleness == YK_MISLEADING)));
        else if (!strcmp(name, "adapter_config.json") &&
                 json_object_get(journal->files, "config.json"))
            yk_log_warning("%s keeps its adapter, which `transformers` will load onto the new "
                           "model; save into another folder to avoid that",
                           save->folder);
    }
    return YOKE_OK;
}

/* A template that the user keeps in the folder, and that was saved as it is, stays the user's. */
static int leave_templates(const char *folder, const json_t *written, json_t *files)
{
    const char *name;
    json_t *checksum;
    void *next;
    json_object_foreach_safe(files, next, name, checksum)
    {
        bool is_there = false;
        if (yk_matches(YK_TEMPLATE_FILES, name) &&
            !json_equal(checksum, json_object_get(written, name)))
            YK_TRY(yk_is_listed(folder, files, name, &is_there));
        if (is_there)
            json_object_del(files, name);
    }
    return YOKE_OK;
}

static int refuse_others_files(const char *folder, const json_t *written, json_t *files)
{
    const char *name;
    json_t *checksum;
    json_object_foreach (files, name, checksum) {
        YK_AUTO_FREE char *path = yk_path_join(folder, name);
        bool is_free;
        YK_TRY(path ? yk_is_listed(folder, written, name, &is_free) : YOKE_ENOMEM);
        if (!is_free)
            YK_TRY(yk_is_listed(folder, files, name, &is_free));
        if (!is_free && yk_exists(path))
            return yk_fail(YOKE_EINVALID, "%s is not a file that yoke wrote; move it away", path);
    }
    return YOKE_OK;
}

static int stage_list(const char *staging, json_t *written, const yk_journal *journal)
{
    const char *name;
    json_t *value;
    json_object_foreach (journal->stale, name, value)
        json_object_del(written, name);
    if (json_object_update(written, journal->files) != 0)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(yk_written_write(staging, written));
    return yk_sync_folder(staging);
}

/* Takes the files that the save would replace or delete off the folder's list of yoke's own. */
static int disown(const char *folder, json_t *written, const yk_journal *journal)
{
    const char *name;
    json_t *value;
    json_object_foreach (journal->files, name, value)
        json_object_del(written, name);
    json_object_foreach (journal->stale, name, value)
        json_object_del(written, name);
    return yk_written_write(folder, written);
}

static int commit(yoke_save *save)
{
    json_auto_t *written = NULL, *files = json_object(), *stale = json_object();
    const yk_journal journal = {strrchr(save->staging, '/') + 1, files, stale,
                                save->policy == YOKE_SAVE_REPLACES};
    if (!files || !stale)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(yk_written_read(save->folder, &written));
    YK_TRY(list_staged(save->staging, files));
    if (save->policy == YOKE_SAVE_REFUSES)
        YK_TRY(refuse_others_files(save->folder, written, files));
    YK_TRY(list_stale(save, written, &journal));
    YK_TRY(leave_templates(save->folder, written, files));
    if (json_object_size(files) == 0)
        return YOKE_OK;
    if (save->policy == YOKE_SAVE_KEEPS_ALL)
        YK_TRY(disown(save->folder, written, &journal));
    YK_TRY(stage_list(save->staging, written, &journal));
    return yk_journal_commit(save->folder, &journal, &save->is_journaled);
}

int yoke_save_finish(yoke_save *save, int status)
{
    if (!status)
        status = commit(save);
    if (save->staging && !save->is_journaled)
        yk_remove_tree(save->staging);
    if (save->lock >= 0)
        close(save->lock);
    free(save->folder);
    free(save->staging);
    free(save);
    return status;
}
