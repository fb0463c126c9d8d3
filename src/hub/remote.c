#include "hub/remote.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "net/url.h"

enum { LARGEST_MODEL_INFO = 64 << 20 };

char *yk_remote_path(const yk_remote *remote, const char *revision, const char *file_name)
{
    YK_AUTO_FREE char *safe_revision = yk_url_escape(revision, "");
    YK_AUTO_FREE char *safe_file = yk_url_escape(file_name, "/");
    if (!safe_revision || !safe_file)
        return NULL;
    return yk_format("%s/resolve/%s/%s", remote->name, safe_revision, safe_file);
}

static int fail_refused(const yk_remote *remote)
{
    const yk_http_response *response = &remote->response;
    const char *name = remote->name, *host = yk_http_host(remote->http);
    char advice[128] = "set HF_TOKEN to a token that may read it";
    if (remote->settings->token)
        snprintf(advice, sizeof advice, "check that the token from %s is valid and may read it",
                 remote->settings->token_source);

    if (!strcmp(response->error_code, "RevisionNotFound"))
        return yk_fail(YOKE_ENOTFOUND,
                       "%s has no branch, tag or commit \"%s\"; check --model_revision", name,
                       remote->revision);
    if (!strcmp(response->error_code, "GatedRepo"))
        return yk_fail(YOKE_ENOTFOUND, "%s is gated: ask for access on its page at %s, and %s",
                       name, host, advice);
    if (response->status == 403)
        return yk_fail(YOKE_ENOTFOUND, "access to %s is denied (%s); check the name, and %s", name,
                       response->problem, advice);
    /* The Hub answers 401 for a name that does not exist, so as not to give private ones away. */
    bool revision_in_doubt = !*response->error_code && strcmp(remote->revision, "main") != 0;
    return yk_fail(YOKE_ENOTFOUND,
                   "%s is neither a folder nor a model on %s (HTTP %ld); check the spelling%s, or "
                   "if it is private, %s",
                   name, host, response->status, revision_in_doubt ? " and --model_revision" : "",
                   advice);
}

int yk_remote_fail(const yk_remote *remote, const char *what)
{
    const yk_http_response *response = &remote->response;
    long status = response->outcome == YK_HTTP_ANSWERED ? response->status : 0;
    if (status == 401 || status == 403 || status == 404)
        return fail_refused(remote);
    const char *remedy = "check the connection, HF_ENDPOINT and any proxy settings";
    if (status == 429)
        remedy = remote->settings->token ? "too many requests, so try again later"
                                         : "too many requests, so try again later or set HF_TOKEN";
    else if (status >= 500)
        remedy = "try again later";
    return yk_fail(YOKE_ENETWORK, "cannot get %s: %s; %s", what, response->problem, remedy);
}

static int fail_not_a_hub(const yk_remote *remote, const char *what, const char *missing)
{
    return yk_fail(YOKE_ENETWORK,
                   "cannot get %s: %s answered without a valid %s; check HF_ENDPOINT and any proxy "
                   "settings",
                   what, yk_http_host(remote->http), missing);
}

static bool has_status(const yk_http_response *response, long status)
{
    return response->outcome == YK_HTTP_ANSWERED && response->status == status;
}

static bool is_success(const yk_http_response *response)
{
    return response->outcome == YK_HTTP_ANSWERED && response->status < 400;
}

static bool names_a_commit(const yk_http_response *response)
{
    return *response->commit;
}

static bool describes_a_file(const yk_http_response *response)
{
    return *response->linked_etag && response->linked_size >= 0;
}

static int collect(void *user, const yk_http_response *response, const char *data, size_t size)
{
    yk_bytes *body = user;
    (void)response;
    if (body->count + size > LARGEST_MODEL_INFO)
        return yk_fail(YOKE_ENETWORK, "the server's answer does not end; check HF_ENDPOINT");
    return yk_list_append(body, data, size);
}

/* A HEAD request, or a GET into `body`, repeated while that might help. */
static int ask(yk_remote *remote, yk_http_request request, int tries, yk_bytes *body)
{
    if (!request.path)
        return YOKE_ENOMEM;
    if (!remote->http)
        YK_TRY(yk_http_open(&remote->http,
                            (yk_http_settings){.endpoint = remote->settings->endpoint,
                                               .token = remote->settings->token,
                                               .stall_timeout = remote->settings->stall_timeout}));
    request.sink = body ? collect : NULL;
    request.user = body;
    int failures = 0;
    do {
        if (body)
            body->count = 0;
        YK_TRY(yk_http_send(remote->http, &request, &remote->response));
    } while (yk_http_back_off(&remote->response, remote->name, ++failures, tries));
    return YOKE_OK;
}

static int take_commit(const yk_remote *remote, const char *text, yk_commit *commit)
{
    if (!text || !yk_is_commit(text))
        return fail_not_a_hub(remote, remote->name, "commit");
    memcpy(commit->hex, text, sizeof commit->hex);
    return YOKE_OK;
}

static int resolve_through_api(yk_remote *remote, double timeout, int tries, yk_commit *commit)
{
    YK_AUTO_FREE char *revision = yk_url_escape(remote->revision, "");
    YK_AUTO_FREE char *path =
        revision ? yk_format("api/models/%s/revision/%s", remote->name, revision) : NULL;
    yk_bytes body = {0};
    int status = ask(remote, (yk_http_request){.path = path, .timeout = timeout}, tries, &body);
    json_auto_t *info = status ? NULL : json_loadb(body.items, body.count, 0, NULL);
    free(body.items);
    YK_TRY(status);
    if (!is_success(&remote->response))
        return yk_remote_fail(remote, remote->name);
    return take_commit(remote, json_string_value(json_object_get(info, "sha")), commit);
}

int yk_remote_resolve(yk_remote *remote, double timeout, int tries, yk_commit *commit)
{
    /* Asking for a file, unlike asking the API, also shows whether a gated model may be read.
     * The Hub names the commit even if there is no such file; a mirror may not. */
    const yk_http_response *response = &remote->response;
    YK_AUTO_FREE char *path = yk_remote_path(remote, remote->revision, "config.json");
    yk_http_request request = {.path = path, .timeout = timeout, .is_enough = names_a_commit};
    YK_TRY(ask(remote, request, tries, NULL));
    if (is_success(response) || (has_status(response, 404) && names_a_commit(response)))
        return take_commit(remote, response->commit, commit);
    if (has_status(response, 404) &&
        (!*response->error_code || !strcmp(response->error_code, "EntryNotFound")))
        return resolve_through_api(remote, timeout, tries, commit);
    return yk_remote_fail(remote, remote->name);
}

int yk_remote_describe(yk_remote *remote, const yk_commit *commit, const char *file_name,
                       yk_remote_file *file)
{
    const yk_http_response *response = &remote->response;
    YK_AUTO_FREE char *what = yk_format("%s of %s", file_name, remote->name);
    YK_AUTO_FREE char *path = what ? yk_remote_path(remote, commit->hex, file_name) : NULL;
    yk_http_request request = {
        .path = path, .timeout = remote->settings->lookup_timeout, .is_enough = describes_a_file};
    *file = (yk_remote_file){.presence = YK_FILE_UNKNOWN};
    YK_TRY(ask(remote, request, YK_USUAL_TRIES, NULL));

    if (names_a_commit(response) && strcmp(response->commit, commit->hex) != 0)
        return yk_fail(YOKE_ENETWORK,
                       "cannot get %s: %s answered with another commit than %s; check HF_ENDPOINT",
                       what, yk_http_host(remote->http), commit->hex);
    bool certain = !strcmp(response->error_code, "EntryNotFound");
    if (has_status(response, 404) && (certain || !*response->error_code)) {
        file->presence = certain ? YK_FILE_ABSENT : YK_FILE_UNSERVED;
        return YOKE_OK;
    }
    if (!is_success(response))
        return yk_remote_fail(remote, what);

    const char *hash = *response->linked_etag ? response->linked_etag : response->etag;
    if (!yk_is_content_hash(hash))
        return fail_not_a_hub(remote, what, "hash");
    file->presence = YK_FILE_PRESENT;
    file->size = response->linked_size >= 0 ? response->linked_size : response->content_length;
    memcpy(file->hash, hash, strlen(hash) + 1);
    return YOKE_OK;
}
