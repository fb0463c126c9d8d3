#include "net/http.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "base/system.h"
#include "net/curl.h"

#define FIRST_WAIT 0.25

enum { MOST_REDIRECTS = 10, LONGEST_WAIT = 300, RECEIVE_BUFFER_SIZE = 1 << 18 };

typedef struct {
    bool secure;
    char host[256];
    long port;
} origin;

struct yk_http {
    yk_http_settings settings;
    origin endpoint;
    CURL *curl;
    struct curl_slist *authorization;
    char curl_error[CURL_ERROR_SIZE];

    /* The request under way. */
    const yk_http_request *request;
    yk_http_response *response;
    int sink_status;
};

/* False unless `url` is a well-formed http or https address. */
static bool parse_origin(const char *url, origin *out)
{
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parts = curl_url();
    bool valid = parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
                 !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
                 !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
                 !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                 (!strcmp(scheme, "https") || !strcmp(scheme, "http")) &&
                 strlen(host) < sizeof out->host;
    if (valid) {
        *out = (origin){.secure = !strcmp(scheme, "https"), .port = strtol(port, NULL, 10)};
        memcpy(out->host, host, strlen(host) + 1);
    }
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return valid;
}

static bool is_same_origin(const origin *a, const origin *b)
{
    return a->secure == b->secure && a->port == b->port && !strcasecmp(a->host, b->host);
}

/* The number that `text` starts with, or -1. */
static int64_t parse_count(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= 18 ? strtoll(text, NULL, 10) : -1;
}

/* A header of the latest response, or "". Valid until the next is asked for. */
static const char *header_value(CURL *curl, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) ? "" : header->value;
}

/* Leaves `to` alone if there is no such header. Drops the quotes and the "W/" of an entity tag;
 * other values have neither. */
static void copy_header(CURL *curl, const char *name, char *to, size_t size)
{
    const char *value = header_value(curl, name);
    value += strncmp(value, "W/", 2) ? 0 : 2;
    value += *value == '"';
    if (*value)
        snprintf(to, size, "%.*s", (int)strcspn(value, "\""), value);
}

/* The number after `prefix` in a header, or -1. */
static int64_t count_in_header(CURL *curl, const char *name, const char *prefix)
{
    const char *found = strcasestr(header_value(curl, name), prefix);
    return found ? parse_count(found + strlen(prefix)) : -1;
}

static int64_t seconds_to_wait(CURL *curl)
{
    if (!*header_value(curl, "Retry-After"))
        return count_in_header(curl, "RateLimit", ";r=0;t=");
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    return YK_MAX(seconds, 0);
}

static void read_headers(yk_http *http)
{
    CURL *curl = http->curl;
    yk_http_response *response = http->response;
    curl_off_t length = -1;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    copy_header(curl, "X-Repo-Commit", response->commit, sizeof response->commit);
    copy_header(curl, "X-Linked-Etag", response->linked_etag, sizeof response->linked_etag);
    copy_header(curl, "ETag", response->etag, sizeof response->etag);
    copy_header(curl, "X-Error-Code", response->error_code, sizeof response->error_code);
    int64_t linked_size = count_in_header(curl, "X-Linked-Size", "");
    if (linked_size >= 0)
        response->linked_size = linked_size;
    response->content_length = length;
    response->range_start = count_in_header(curl, "Content-Range", "bytes ");
    response->retry_after = seconds_to_wait(curl);
}

static size_t on_body(char *data, size_t size, size_t count, void *user)
{
    yk_http *http = user;
    if (!http->response->status)
        read_headers(http);
    if (http->response->status / 100 == 2)
        http->sink_status =
            http->request->sink(http->request->user, http->response, data, size * count);
    return http->sink_status ? 0 : size * count;
}

static void configure(yk_http *http)
{
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->curl_error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
}

static int prepare(yk_http *http)
{
    if (!(http->curl = yk_curl_open()))
        return yk_fail(YOKE_ENOMEM, "libcurl could not start");
    const yk_http_settings *settings = &http->settings;
    if (!parse_origin(settings->endpoint, &http->endpoint) || strpbrk(settings->endpoint, "?# "))
        return yk_fail(YOKE_EINVALID, "HF_ENDPOINT is not an address like https://huggingface.co");
    if (settings->token) {
        YK_AUTO_FREE char *header = yk_format("Authorization: Bearer %s", settings->token);
        if (!header || !(http->authorization = curl_slist_append(NULL, header)))
            return yk_fail(YOKE_ENOMEM, "out of memory");
    }
    configure(http);
    return YOKE_OK;
}

int yk_http_open(yk_http **out, yk_http_settings settings)
{
    yk_http *http = yk_alloc(1, sizeof *http);
    *out = NULL;
    if (!http)
        return YOKE_ENOMEM;
    http->settings = settings;
    int status = prepare(http);
    if (status)
        yk_http_close(http);
    else
        *out = http;
    return status;
}

void yk_http_close(yk_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->authorization);
    free(http);
}

const char *yk_http_host(const yk_http *http)
{
    return http->endpoint.host;
}

/* libcurl reads every proxy variable but this one, which under CGI a client can set. */
static const char *upper_case_http_proxy(const origin *target)
{
    bool applies = !target->secure && !yk_getenv("http_proxy") && !yk_getenv("REQUEST_METHOD");
    return applies ? yk_getenv("HTTP_PROXY") : NULL;
}

static CURLcode perform(yk_http *http, const char *url, const origin *target, double seconds_left)
{
    const yk_http_request *request = http->request;
    bool timed = request->timeout > 0, trusted = is_same_origin(target, &http->endpoint);
    double patience = timed ? YK_MAX(seconds_left, 0.001) : http->settings.stall_timeout;
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)request->first_byte);

    CURL *curl = http->curl;
    curl_easy_setopt(curl, request->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, trusted ? http->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timed ? lrint(ceil(patience * 1000)) : 0L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, lrint(ceil(patience * 1000)));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, timed ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timed ? 0L : lrint(ceil(patience)));
    http->curl_error[0] = '\0';
    if (curl_easy_setopt(curl, CURLOPT_URL, url) ||
        curl_easy_setopt(curl, CURLOPT_PROXY, upper_case_http_proxy(target)) ||
        curl_easy_setopt(curl, CURLOPT_RANGE, request->first_byte ? range : NULL))
        return CURLE_OUT_OF_MEMORY;
    CURLcode code = curl_easy_perform(curl);
    read_headers(http);
    return code;
}

static void describe_failure(yk_http *http, CURLcode code, const origin *target)
{
    yk_http_response *response = http->response;
    const char *remedy = "";
    long tunnel_status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        response->outcome = YK_HTTP_UNREACHABLE;
        break;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        remedy = " (SSL_CERT_FILE names the certificates to trust)";
        response->outcome = YK_HTTP_HOPELESS;
        break;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
        response->outcome = YK_HTTP_HOPELESS;
        break;
    default:
        response->outcome = tunnel_status / 100 == 4 ? YK_HTTP_HOPELESS : YK_HTTP_INTERRUPTED;
    }
    /* The detailed text for a malformed proxy address quotes it, password and all. */
    bool detailed = *http->curl_error && !strchr(http->curl_error, '@');
    snprintf(response->problem, sizeof response->problem, "%.150s: %s%s", target->host,
             yk_printable(detailed ? http->curl_error : curl_easy_strerror(code)).text, remedy);
}

static int give_up(yk_http *http, const char *reason)
{
    http->response->outcome = YK_HTTP_HOPELESS;
    snprintf(http->response->problem, sizeof http->response->problem, "%s %s", http->endpoint.host,
             reason);
    return YOKE_OK;
}

int yk_http_send(yk_http *http, const yk_http_request *request, yk_http_response *response)
{
    *response = (yk_http_response){.linked_size = -1};
    http->request = request;
    http->response = response;
    http->sink_status = YOKE_OK;
    double deadline = yk_seconds() + request->timeout;
    YK_AUTO_FREE char *url = yk_format("%s/%s", http->settings.endpoint, request->path);

    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        origin target;
        if (!url)
            return YOKE_ENOMEM;
        if (!parse_origin(url, &target))
            return give_up(http, "redirected to something that is not an http or https address");
        response->etag[0] = response->error_code[0] = '\0';
        response->status = 0;

        CURLcode code = perform(http, url, &target, deadline - yk_seconds());
        YK_TRY(http->sink_status);
        if (code == CURLE_OUT_OF_MEMORY)
            return yk_fail(YOKE_ENOMEM, "out of memory in libcurl");
        if (code) {
            describe_failure(http, code, &target);
            return YOKE_OK;
        }
        snprintf(response->problem, sizeof response->problem, "%s answered HTTP %ld", target.host,
                 response->status);
        char *next = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || (request->is_enough && request->is_enough(response)))
            return YOKE_OK;
        free(url);
        url = yk_format("%s", next);
    }
    return give_up(http, "redirected too many times");
}

bool yk_http_is_transient(const yk_http_response *response)
{
    if (response->outcome != YK_HTTP_ANSWERED)
        return response->outcome != YK_HTTP_HOPELESS;
    return response->status == 408 || response->status == 429 || response->status >= 500;
}

bool yk_http_back_off(const yk_http_response *response, const char *what, int failures,
                      int most_tries)
{
    if (!yk_http_is_transient(response) || failures >= most_tries ||
        response->retry_after > LONGEST_WAIT)
        return false;
    double seconds = response->retry_after >= 0 ? (double)response->retry_after
                                                : ldexp(FIRST_WAIT, failures - 1);
    yk_log_warning("%s: %s; trying again in %g s", what, response->problem, seconds);
    struct timespec left = {(time_t)seconds, lrint(fmod(seconds, 1) * 1e9)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    return true;
}
