#include "hub/snapshot.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "hub/download.h"

#define SECONDS_TO_REMEMBER_OUTAGE 60.0
#define SECONDS_TO_TRUST_BARE_404 86400.0

typedef enum {
    HUB_ANSWERS,
    HUB_UNPROVEN, /* not asked yet, or slow or failing: ask only about what the cache lacks */
    HUB_CLOSED,   /* offline, unreachable or refusing: the cache is all there is */
} hub_state;

typedef struct {
    yk_commit commit;
    hub_state state;
    int failure; /* with `reason`, why the Hub is closed */
    char reason[768];
} resolution;

struct yk_snapshot {
    yk_hub_settings settings;
    yk_remote remote;
    yk_cache cache;
    char *key; /* all that the resolution depends on */
    resolution is;
};

/* A run opens its repository several times, and must get one commit and wait only once. */
typedef struct {
    char *key;
    resolution was;
    double when;
} memory;

static pthread_mutex_t memories_lock = PTHREAD_MUTEX_INITIALIZER;
static YK_LIST(memory) memories;

static memory *find_memory(const char *key)
{
    for (size_t i = 0; i < memories.count; i++)
        if (!strcmp(memories.items[i].key, key))
            return &memories.items[i];
    return NULL;
}

static bool recall(yk_snapshot *snapshot)
{
    pthread_mutex_lock(&memories_lock);
    const memory *found = find_memory(snapshot->key);
    if (found)
        snapshot->is = found->was;
    /* After an outage the Hub is asked again for files, but the commit stays. */
    if (found && found->was.state == HUB_CLOSED &&
        yk_seconds() - found->when >= SECONDS_TO_REMEMBER_OUTAGE)
        snapshot->is.state = HUB_UNPROVEN;
    pthread_mutex_unlock(&memories_lock);
    return found != NULL;
}

static int remember(const yk_snapshot *snapshot)
{
    pthread_mutex_lock(&memories_lock);
    memory *found = find_memory(snapshot->key);
    char *key = found ? found->key : yk_format("%s", snapshot->key);
    if (!found && key && !yk_list_reserve(&memories, 1))
        found = &memories.items[memories.count++];
    if (found)
        *found = (memory){key, snapshot->is, yk_seconds()};
    else
        free(key);
    pthread_mutex_unlock(&memories_lock);
    return found ? YOKE_OK : YOKE_ENOMEM;
}

static bool is_the_hubs_doing(int status)
{
    return status == YOKE_ENETWORK || status == YOKE_ENOTFOUND;
}

/* Goes on with the cached commit after the request that failed last. */
static int fall_back(yk_snapshot *snapshot, int failure, hub_state state)
{
    const yk_http_response *response = &snapshot->remote.response;
    bool unusable_answer = response->outcome == YK_HTTP_ANSWERED && response->status < 400;
    snapshot->is.state = state;
    snapshot->is.failure = failure;
    snprintf(snapshot->is.reason, sizeof snapshot->is.reason, "%s", yoke_error_last());
    yk_log_warning("using the cached copy of %s (%s)", snapshot->remote.name,
                   unusable_answer ? snapshot->is.reason : response->problem);
    return remember(snapshot);
}

static int check_for_news(yk_snapshot *snapshot)
{
    double timeout = snapshot->settings.lookup_timeout;
    int status = yk_remote_resolve(&snapshot->remote, timeout, 1, &snapshot->is.commit);
    if (!is_the_hubs_doing(status))
        return status ? status : remember(snapshot);
    const yk_http_response *response = &snapshot->remote.response;
    bool may_recover = yk_http_is_transient(response) && response->outcome != YK_HTTP_UNREACHABLE;
    return fall_back(snapshot, status, may_recover ? HUB_UNPROVEN : HUB_CLOSED);
}

static int resolve(yk_snapshot *snapshot)
{
    yk_remote *remote = &snapshot->remote;
    resolution *is = &snapshot->is;
    if (!snapshot->settings.offline && recall(snapshot))
        return YOKE_OK;
    YK_TRY(yk_cache_find_commit(&snapshot->cache, remote->revision, &is->commit));
    bool cached = *is->commit.hex;

    if (snapshot->settings.offline) {
        *is = (resolution){is->commit, HUB_CLOSED, YOKE_ENOTFOUND,
                           "offline mode is on; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to "
                           "download it"};
        return cached
                   ? YOKE_OK
                   : yk_fail(is->failure, "%s is not a folder, %s has no \"%s\" of it, and %s",
                             remote->name, snapshot->settings.cache, remote->revision, is->reason);
    }
    if (cached && yk_is_commit(remote->revision)) {
        is->state = HUB_UNPROVEN;
        return YOKE_OK;
    }
    is->state = HUB_ANSWERS;
    if (cached)
        return check_for_news(snapshot);
    YK_TRY(
        yk_remote_resolve(remote, snapshot->settings.lookup_timeout, YK_USUAL_TRIES, &is->commit));
    if (yk_is_commit(remote->revision) && strcmp(is->commit.hex, remote->revision) != 0)
        return yk_fail(YOKE_ENETWORK, "asked for commit %s of %s but got %s; check HF_ENDPOINT",
                       remote->revision, remote->name, is->commit.hex);
    return remember(snapshot);
}

static int start(yk_snapshot *snapshot, const yoke_options *options)
{
    const yk_hub_settings *settings = &snapshot->settings;
    YK_TRY(yk_hub_settings_read(&snapshot->settings, options));
    YK_TRY(yk_cache_init(&snapshot->cache, settings, snapshot->remote.name));
    snapshot->key = yk_format("%s\n%s\n%s\n%s", settings->endpoint, snapshot->cache.folder,
                              snapshot->remote.revision, settings->token ? settings->token : "");
    return snapshot->key ? resolve(snapshot) : YOKE_ENOMEM;
}

int yk_snapshot_open(yk_snapshot **out, const char *name, const char *revision,
                     const yoke_options *options)
{
    yk_snapshot *snapshot = yk_alloc(1, sizeof *snapshot);
    *out = NULL;
    if (!snapshot)
        return YOKE_ENOMEM;
    snapshot->remote =
        (yk_remote){.settings = &snapshot->settings, .name = name, .revision = revision};
    int status = start(snapshot, options);
    if (status)
        yk_snapshot_close(snapshot);
    else
        *out = snapshot;
    return status;
}

void yk_snapshot_close(yk_snapshot *snapshot)
{
    if (!snapshot)
        return;
    yk_http_close(snapshot->remote.http);
    yk_cache_release(&snapshot->cache);
    yk_hub_settings_release(&snapshot->settings);
    free(snapshot->key);
    free(snapshot);
}

static int ask_hub(yk_snapshot *snapshot, const char *file_name, yk_need need,
                   yk_presence *presence)
{
    const yk_commit *commit = &snapshot->is.commit;
    yk_remote_file file;
    int status = yk_remote_describe(&snapshot->remote, commit, file_name, &file);
    if (is_the_hubs_doing(status) && snapshot->is.state == HUB_UNPROVEN && need != YK_NEED_FILE)
        return fall_back(snapshot, status, HUB_CLOSED);
    YK_TRY(status);
    *presence = file.presence;
    if (file.presence != YK_FILE_PRESENT)
        yk_cache_note_missing(&snapshot->cache, commit, file_name, file.presence);
    else if (need != YK_NEED_ANSWER)
        return yk_download(&snapshot->remote, &snapshot->cache, commit, file_name, &file);
    return YOKE_OK;
}

int yk_snapshot_get(yk_snapshot *snapshot, const char *file_name, yk_need need, char **path)
{
    const resolution *is = &snapshot->is;
    const yk_remote *remote = &snapshot->remote;
    /* A mirror's 404 spares a request for an optional file, but never fails a run unasked. */
    double trust = need == YK_NEED_FILE       ? 0
                   : is->state == HUB_ANSWERS ? SECONDS_TO_TRUST_BARE_404
                                              : INFINITY;
    yk_presence presence;
    *path = NULL;
    YK_TRY(yk_cache_look_up(&snapshot->cache, &is->commit, file_name, trust, &presence));
    if (presence == YK_FILE_UNKNOWN && is->state != HUB_CLOSED)
        YK_TRY(ask_hub(snapshot, file_name, need, &presence));

    if (presence == YK_FILE_PRESENT) {
        /* Not sooner, so that a ref never leads to a snapshot that does not exist. */
        if (is->state == HUB_ANSWERS && need != YK_NEED_ANSWER && !yk_is_commit(remote->revision))
            yk_cache_note_revision(&snapshot->cache, remote->revision, &is->commit);
        *path = yk_cache_file_path(&snapshot->cache, &is->commit, file_name);
        return *path ? YOKE_OK : YOKE_ENOMEM;
    }
    if (need != YK_NEED_FILE)
        return YOKE_OK;
    if (presence == YK_FILE_UNKNOWN)
        return yk_fail(is->failure, "%s of %s is not cached: %s", file_name, remote->name,
                       is->reason);
    return yk_fail(YOKE_ENOTFOUND, "%s has no %s at revision \"%s\"", remote->name, file_name,
                   remote->revision);
}
