#include "hub/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "hub/layout.h"
#include "hub/names.h"
#include "hub/written.h"
#include "yoke/saving.h"

#define JOURNAL ".yoke-journal.json"
#define FORMAT "{si ss so so sb}"

enum { JOURNAL_VERSION = 1 };

/* Each step checks what is left to do, so that a replay can itself be killed and replayed. */
typedef struct {
    const char *folder;
    const yk_journal *journal;
    json_t *written; /* the list as it was before this save */
    char *staging, *aside;
} replay;

static int set_aside(replay *r, const char *name)
{
    YK_TRY(yk_set_aside(r->folder, name, &r->aside));
    yk_log_warning("%s was in the way and is not known to be yoke's, so it is now in %s", name,
                   r->aside);
    return YOKE_OK;
}

static int remove_file(const char *path)
{
    return unlink(path) == 0 ? YOKE_OK : yk_fail_errno("cannot remove the outdated %s", path);
}

static int retire(replay *r, const char *name, bool must_go)
{
    YK_AUTO_FREE char *path = yk_path_join(r->folder, name);
    bool is_own;
    YK_TRY(path ? yk_is_listed(r->folder, r->written, name, &is_own) : YOKE_ENOMEM);
    if (is_own)
        return remove_file(path);
    return must_go && yk_exists(path) ? set_aside(r, name) : YOKE_OK;
}

/* Afterwards, whatever has the name may be replaced. */
static int make_way(replay *r, const char *name, const char *path)
{
    bool may_replace = r->journal->replaces && !yk_is_folder(path);
    if (!may_replace)
        YK_TRY(yk_is_listed(r->folder, r->written, name, &may_replace));
    if (!may_replace) /* nothing is lost if the new file is the same */
        YK_TRY(yk_is_listed(r->folder, r->journal->files, name, &may_replace));
    return may_replace || !yk_exists(path) ? YOKE_OK : set_aside(r, name);
}

static int withdraw(replay *r, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(r->folder, name);
    YK_TRY(path ? make_way(r, name, path) : YOKE_ENOMEM);
    return yk_exists(path) ? remove_file(path) : YOKE_OK;
}

static int install(replay *r, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(r->folder, name);
    YK_TRY(path ? make_way(r, name, path) : YOKE_ENOMEM);
    return yk_move_entry(r->staging, r->folder, name);
}

static int for_staged(replay *r, bool configs, int (*act)(replay *, const char *))
{
    const char *name;
    json_t *checksum;
    json_object_foreach (r->journal->files, name, checksum) {
        YK_AUTO_FREE char *path = yk_path_join(r->staging, name);
        if (!path)
            return YOKE_ENOMEM;
        if (yk_matches(YK_CONFIG_FILES, name) == configs && yk_exists(path))
            YK_TRY(act(r, name));
    }
    return YOKE_OK;
}

static int retire_stale(replay *r, bool configs)
{
    const char *name;
    json_t *must_go;
    json_object_foreach (r->journal->stale, name, must_go)
        if (yk_matches(YK_CONFIG_FILES, name) == configs)
            YK_TRY(retire(r, name, json_is_true(must_go)));
    return YOKE_OK;
}

static int move_files(replay *r)
{
    YK_AUTO_FREE char *list = yk_path_join(r->staging, YK_WRITTEN_LIST);
    if (!list)
        return YOKE_ENOMEM;
    if (!yk_exists(list)) /* it moves last */
        return YOKE_OK;
    YK_TRY(yk_written_read(r->folder, &r->written));
    YK_TRY(for_staged(r, true, withdraw));
    YK_TRY(retire_stale(r, true));
    YK_TRY(retire_stale(r, false));
    YK_TRY(for_staged(r, false, install));
    YK_TRY(for_staged(r, true, install));
    /* In a folder such as /tmp, the list may be another user's. */
    if (yk_move_entry(r->staging, r->folder, YK_WRITTEN_LIST) == YOKE_ENOMEM)
        return YOKE_ENOMEM;
    if (yk_exists(list))
        yk_log_warning("the new files are saved, but not listed as yoke's: %s", yoke_error_last());
    return yk_sync_folder(r->folder);
}

static int carry_out(const char *folder, const yk_journal *journal)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, JOURNAL);
    replay r = {folder, journal, .staging = yk_path_join(folder, journal->staging)};
    int status = path && r.staging ? move_files(&r) : YOKE_ENOMEM;
    if (!status)
        status = yk_remove_tree(path);
    if (!status)
        yk_remove_tree(r.staging);
    json_decref(r.written);
    free(r.staging);
    free(r.aside);
    return status;
}

int yk_journal_commit(const char *folder, const yk_journal *journal, bool *is_written)
{
    json_auto_t *json = json_pack(FORMAT, "format_version", JOURNAL_VERSION, "staging",
                                  journal->staging, "files", json_incref(journal->files), "stale",
                                  json_incref(journal->stale), "replaces", journal->replaces);
    YK_TRY(yk_json_write(folder, JOURNAL, json));
    *is_written = true;
    YK_TRY(yk_sync_folder(folder));
    return carry_out(folder, journal);
}

/* Whether the path's folders are real ones inside `folder`. */
static bool stays_inside(const char *folder, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    if (!path || !yk_is_inner_path(name))
        return false;
    for (char *slash = path + strlen(path) - strlen(name); (slash = strchr(slash + 1, '/'));) {
        struct stat info;
        *slash = '\0';
        if (lstat(path, &info) == 0 && S_ISLNK(info.st_mode))
            return false;
        *slash = '/';
    }
    return true;
}

/* A model's folder may come from a stranger, whose journal must not reach outside it. */
static bool is_sound(const char *folder, const yk_journal *journal)
{
    bool is_inside = yk_matches(YK_STAGING_PREFIX "+([[:alnum:]])", journal->staging);
    const char *name;
    json_t *value;
    json_object_foreach (journal->files, name, value) {
        YK_AUTO_FREE char *staged = yk_path_join(journal->staging, name);
        is_inside &= staged && stays_inside(folder, staged) && stays_inside(folder, name);
    }
    json_object_foreach (journal->stale, name, value)
        is_inside &= stays_inside(folder, name);
    return is_inside && json_object_size(journal->files) > 0;
}

int yk_journal_replay(const char *folder)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, JOURNAL);
    json_auto_t *json = NULL;
    if (!path || !yk_is_file(path))
        return path ? YOKE_OK : YOKE_ENOMEM;
    YK_TRY(yk_json_read(path, &json));
    yk_journal journal;
    int version;
    if (json_unpack(json, FORMAT, "format_version", &version, "staging", &journal.staging, "files",
                    &journal.files, "stale", &journal.stale, "replaces", &journal.replaces) != 0 ||
        version != JOURNAL_VERSION || !is_sound(folder, &journal))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is damaged, or from a later release; update yoke, or delete it", path);
    int status = carry_out(folder, &journal);
    if (status)
        yk_error_prefix("a save into %s was cut short, and cannot be finished", folder);
    return status;
}

/* The lock is taken only if there is a journal, so that readers never wait for a long save. */
int yoke_save_recover(const char *folder)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, JOURNAL);
    if (!path || !yk_is_file(path))
        return path ? YOKE_OK : YOKE_ENOMEM;
    int lock = yk_lock_saves(folder);
    int status = yk_journal_replay(folder);
    if (lock >= 0)
        close(lock);
    return status;
}

int yk_lock_saves(const char *folder)
{
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (lock >= 0 && flock(lock, LOCK_EX) != 0) {
        if (errno != EINTR) {
            close(lock);
            return -1;
        }
    }
    return lock;
}
