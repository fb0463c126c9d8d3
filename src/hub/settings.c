#include "hub/settings.h"

#include <pwd.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/printable.h"
#include "base/system.h"

#define DEFAULT_TIMEOUT 10.0
#define LONGEST_TIMEOUT 2e6 /* libcurl counts milliseconds in an int */
#define BLANKS " \t\r\n"

/* The first of two variables that is set: a name and its older spelling. */
static const char *first_set(const char *name, const char *old_name)
{
    return yk_getenv(name) ? name : old_name;
}

static bool is_on(const char *variable)
{
    const char *value = yk_getenv(variable);
    return value && (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "true"));
}

static int read_timeout(const char *variable, double *seconds)
{
    const char *text = yk_getenv(variable);
    char *end = NULL;
    double value = text ? strtod(text, &end) : 0;
    if (text && (end[strspn(end, BLANKS)] || !(value >= 0)))
        return yk_fail(YOKE_EINVALID, "%s is \"%s\"; set it to a number of seconds", variable,
                       yk_printable(text).text);
    *seconds = value > 0 ? YK_MIN(value, LONGEST_TIMEOUT) : DEFAULT_TIMEOUT;
    return YOKE_OK;
}

static int append_variable(yk_bytes *out, const char **at)
{
    bool braced = (*at)[1] == '{';
    const char *start = *at + 1 + braced;
    size_t length =
        strspn(start, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    YK_AUTO_FREE char *name = yk_format("%.*s", (int)length, start);
    if (!name)
        return YOKE_ENOMEM;
    const char *value = !braced || start[length] == '}' ? getenv(name) : NULL;
    if (!value)
        return yk_list_append(out, (*at)++, 1);
    *at = start + length + braced;
    return yk_list_append(out, value, strlen(value));
}

static int append_home(yk_bytes *out)
{
    char buffer[4096];
    struct passwd entry, *found = NULL;
    const char *home = yk_getenv("HOME");
    if (!home && getpwuid_r(getuid(), &entry, buffer, sizeof buffer, &found) == 0 && found)
        home = found->pw_dir;
    if (!home)
        return yk_fail(YOKE_EINVALID, "there is no home folder to keep models in; set HF_HOME");
    return yk_list_append(out, home, strlen(home));
}

/* Joins `base` and `rest`, expanding a leading ~ and any $NAME, which no shell has done for a
 * value from a Dockerfile or an .env file. */
static int expand_path(const char *base, const char *rest, char **path)
{
    yk_bytes out = {0};
    int status = YOKE_OK;
    if (base[0] == '~' && (!base[1] || base[1] == '/')) {
        status = append_home(&out);
        base++;
    }
    while (!status && *base)
        status = *base == '$' ? append_variable(&out, &base) : yk_list_append(&out, base++, 1);
    if (!status)
        status = yk_list_append(&out, rest, strlen(rest) + 1);
    *path = out.items;
    return status;
}

/* `chosen` if it is set, else `name` in Hugging Face's own folder. */
static int locate(const char *chosen, const char *name, char **path)
{
    if (chosen && *chosen)
        return expand_path(chosen, "", path);
    const char *home = yk_getenv("HF_HOME"), *caches = yk_getenv("XDG_CACHE_HOME");
    YK_AUTO_FREE char *rest = yk_format("%s/%s", home ? "" : "/huggingface", name);
    if (!rest)
        return YOKE_ENOMEM;
    return expand_path(home ? home : caches ? caches : "~/.cache", rest, path);
}

static int set_token(yk_hub_settings *settings, const char *text, const char *source)
{
    text += strspn(text, BLANKS);
    size_t length = 0;
    while (text[length] > ' ' && text[length] < 0x7F)
        length++;
    if (text[length + strspn(text + length, BLANKS)])
        return yk_fail(YOKE_EINVALID,
                       "the token from %s has a space, line break or non-ASCII character in it; "
                       "copy it again from https://huggingface.co/settings/tokens",
                       source);
    if (length == 0)
        return YOKE_OK;
    settings->token_source = source;
    settings->token = yk_format("%.*s", (int)length, text);
    return settings->token ? YOKE_OK : YOKE_ENOMEM;
}

static int read_token(yk_hub_settings *settings, const char *given)
{
    /* As in `huggingface_hub`, false sends no token, and true the stored one. */
    bool wants_stored = given && !strcasecmp(given, "true");
    if (given && !wants_stored)
        return strcasecmp(given, "false") ? set_token(settings, given, "--token") : YOKE_OK;
    if (!wants_stored && is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return YOKE_OK;
    const char *variable = first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (yk_getenv(variable))
        return set_token(settings, yk_getenv(variable), variable);

    /* In a shared HF_HOME the file may be someone else's, and public models need no token. */
    YK_AUTO_FREE char *path = NULL;
    YK_AUTO_FREE char *stored = NULL;
    int status = locate(yk_getenv("HF_TOKEN_PATH"), "token", &path);
    if (!status)
        status = yk_read_file(path, &stored, NULL);
    if (status)
        return status == YOKE_ENOMEM ? status : YOKE_OK;
    return set_token(settings, stored, "the stored login");
}

static int read_endpoint(yk_hub_settings *settings)
{
    const char *endpoint = yk_getenv("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/')
        length--;
    settings->endpoint = yk_format("%.*s", (int)length, endpoint);
    return settings->endpoint ? YOKE_OK : YOKE_ENOMEM;
}

int yk_hub_settings_read(yk_hub_settings *settings, const yoke_options *options)
{
    *settings = (yk_hub_settings){
        .offline = is_on(first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
        .show_progress = !is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
        .use_symlinks = !is_on("HF_HUB_DISABLE_SYMLINKS"),
    };
    const char *cache = options ? options->cache_dir : NULL;
    if (!cache || !*cache)
        cache = yk_getenv(first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"));
    YK_TRY(locate(cache, "hub", &settings->cache));
    YK_TRY(read_endpoint(settings));
    YK_TRY(read_token(settings, options ? options->token : NULL));
    YK_TRY(read_timeout("HF_HUB_ETAG_TIMEOUT", &settings->lookup_timeout));
    return read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &settings->stall_timeout);
}

void yk_hub_settings_release(yk_hub_settings *settings)
{
    free(settings->endpoint);
    free(settings->cache);
    free(settings->token);
    *settings = (yk_hub_settings){0};
}
