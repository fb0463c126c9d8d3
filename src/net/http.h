/* Requests to the Hub over libcurl. Redirects are followed here, so that the token goes to the
 * endpoint's own scheme, host and port and nowhere else. */
#ifndef YK_NET_HTTP_H
#define YK_NET_HTTP_H

#include "base/error.h"

typedef struct yk_http yk_http;

typedef enum {
    YK_HTTP_ANSWERED,    /* with any status */
    YK_HTTP_INTERRUPTED, /* timed out, or the connection was lost */
    YK_HTTP_UNREACHABLE, /* no connection was made */
    YK_HTTP_HOPELESS,    /* a bad certificate or redirect, which a retry would not mend */
} yk_http_outcome;

/* Absent headers are "" or -1. The Hub's own are kept from whichever redirect carried them. */
typedef struct {
    yk_http_outcome outcome;
    long status;
    char problem[512]; /* for messages, if the request failed or its status is not 2xx */
    char commit[80], linked_etag[80], etag[80], error_code[40];
    int64_t linked_size, content_length, range_start, retry_after;
} yk_http_response;

/* Takes the next bytes of a 2xx body. A failure ends the request, which returns it. */
typedef int (*yk_http_sink)(void *user, const yk_http_response *response, const char *data,
                            size_t size);

typedef struct {
    const char *path; /* escaped, below the endpoint */
    double timeout;   /* seconds in all, or 0 to give up only on a stall */
    int64_t first_byte;
    yk_http_sink sink; /* NULL makes it a HEAD request */
    void *user;
    bool (*is_enough)(const yk_http_response *response); /* to stop at a redirect; may be NULL */
} yk_http_request;

typedef struct {
    const char *endpoint; /* without a final slash */
    const char *token;    /* or NULL */
    double stall_timeout; /* seconds that a download may go without data */
} yk_http_settings;

/* Borrows the settings' strings. Requests share one connection where they can. */
int yk_http_open(yk_http **out, yk_http_settings settings);
void yk_http_close(yk_http *http);

/* The endpoint's host, for messages. */
const char *yk_http_host(const yk_http *http);

/* One try. Trouble with the network or the server is told in `response`, and is not a failure. */
int yk_http_send(yk_http *http, const yk_http_request *request, yk_http_response *response);

/* Whether the same request might succeed later. */
bool yk_http_is_transient(const yk_http_response *response);

/* Says that `what` will be tried again and waits; or returns false if it is time to give up. */
bool yk_http_back_off(const yk_http_response *response, const char *what, int failures,
                      int most_tries);

#endif
