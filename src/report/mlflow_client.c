#include "report/mlflow_client.h"

#include <curl/curl.h>
#include <string.h>

#include "base/memory.h"
#include "base/printable.h"
#include "base/system.h"
#include "net/curl.h"

enum { CONNECT_SECONDS = 10, CALL_SECONDS = 60, LARGEST_ANSWER = 16 << 20 };

static size_t on_body(const char *data, size_t size, size_t count, void *user)
{
    yk_bytes *body = user;
    return body->count > LARGEST_ANSWER || yk_list_append(body, data, size * count) ? 0
                                                                                    : size * count;
}

static int on_progress(void *user, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    double deadline = ((yk_mlflow_client *)user)->deadline;
    return deadline > 0 && yk_seconds() > deadline;
}

static int log_in(CURL *curl)
{
    const char *token = yk_getenv("MLFLOW_TRACKING_TOKEN");
    const char *name = yk_getenv("MLFLOW_TRACKING_USERNAME");
    if (name) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, name);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, yk_getenv("MLFLOW_TRACKING_PASSWORD"));
    } else if (token) {
        for (const char *c = token; *c; c++)
            if (*c <= ' ' || *c > '~')
                return yk_fail(YOKE_EINVALID, "MLFLOW_TRACKING_TOKEN has a space, or a character "
                                              "that a header cannot hold; copy it again");
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    return YOKE_OK;
}

int yk_mlflow_open(yk_mlflow_client *client)
{
    const char *address = yk_getenv("MLFLOW_TRACKING_URI");
    if (!address || (strncmp(address, "http://", 7) != 0 && strncmp(address, "https://", 8) != 0))
        return yk_fail(YOKE_EINVALID, "--report_to mlflow needs a server; set MLFLOW_TRACKING_URI "
                                      "to its address, such as http://127.0.0.1:5000");
    int length = (int)strlen(address);
    client->address = yk_format("%.*s", length - (address[length - 1] == '/'), address);
    client->headers = curl_slist_append(NULL, "Content-Type: application/json");
    client->curl = yk_curl_open();
    CURL *curl = client->curl;
    if (!client->address || !client->headers || !curl)
        return yk_fail(YOKE_ENOMEM, "libcurl could not start");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)CALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return log_in(curl);
}

void yk_mlflow_close(yk_mlflow_client *client)
{
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    free(client->address);
}

static int judge(CURL *curl, CURLcode result, const json_t *answer)
{
    long status = 0;
    if (result != CURLE_OK)
        return yk_fail(YOKE_ENETWORK, "%s",
                       result == CURLE_ABORTED_BY_CALLBACK ? "it does not answer"
                                                           : curl_easy_strerror(result));
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (status == 200 && json_is_object(answer))
        return YOKE_OK;
    const char *message = json_string_value(json_object_get(answer, "message"));
    return yk_fail(status == 400   ? YOKE_EINVALID
                   : status == 404 ? YOKE_ENOTFOUND
                                   : YOKE_ENETWORK,
                   "status %ld%s%s", status, message ? ", " : "",
                   yk_printable(message ? message : "").text);
}

int yk_mlflow_call(yk_mlflow_client *client, const char *path, json_t *body, json_t **answer)
{
    YK_AUTO_FREE char *url = yk_format("%s/api/2.0/mlflow/%s", client->address, path);
    YK_AUTO_FREE char *text = yk_json_text(body, JSON_COMPACT);
    json_decref(body);
    if (!url || (!text && !strchr(path, '?')))
        return yk_fail(YOKE_ENOMEM, "a name is not UTF-8, or memory ran out");
    yk_bytes received = {0};
    curl_easy_setopt(client->curl, CURLOPT_URL, url);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &received);
    if (text)
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, text);
    else
        curl_easy_setopt(client->curl, CURLOPT_HTTPGET, 1L);
    CURLcode result = curl_easy_perform(client->curl);
    json_auto_t *parsed =
        received.count ? json_loadb(received.items, received.count, 0, NULL) : NULL;
    free(received.items);
    YK_TRY(judge(client->curl, result, parsed));
    if (answer)
        *answer = json_incref(parsed);
    return YOKE_OK;
}
