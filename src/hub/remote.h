/* What the Hub says about one revision of a repository, and what its refusals mean. */
#ifndef YK_HUB_REMOTE_H
#define YK_HUB_REMOTE_H

#include "hub/names.h"
#include "hub/settings.h"
#include "net/http.h"

enum { YK_USUAL_TRIES = 5 };

typedef struct {
    const yk_hub_settings *settings;
    const char *name, *revision;
    yk_http *http;             /* opened by the first request; the owner closes it */
    yk_http_response response; /* the latest */
} yk_remote;

typedef struct {
    char hex[YK_SHA1_DIGITS + 1];
} yk_commit;

typedef enum {
    YK_FILE_UNKNOWN,
    YK_FILE_PRESENT,
    YK_FILE_ABSENT,   /* the Hub says that the commit has no such file */
    YK_FILE_UNSERVED, /* a bare 404, as from a mirror that may get the file later */
} yk_presence;

typedef struct {
    yk_presence presence;
    char hash[YK_SHA256_DIGITS + 1];
    int64_t size; /* -1 if the server does not say */
} yk_remote_file;

/* The commit that the revision names now. `timeout` is for each try. */
int yk_remote_resolve(yk_remote *remote, double timeout, int tries, yk_commit *commit);

int yk_remote_describe(yk_remote *remote, const yk_commit *commit, const char *file_name,
                       yk_remote_file *file);

/* The request path of a file; release it with free(). */
char *yk_remote_path(const yk_remote *remote, const char *revision, const char *file_name);

/* Turns the latest response, which is not a success, into a code and a message about `what`. */
int yk_remote_fail(const yk_remote *remote, const char *what);

#endif
