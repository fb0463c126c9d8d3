/* Calls of MLflow's REST API, at the server and with the login that the environment names. */
#ifndef YK_REPORT_MLFLOW_CLIENT_H
#define YK_REPORT_MLFLOW_CLIENT_H

#include <stdatomic.h>

#include "base/json.h"

/* One thread at a time may use it, but any may set `deadline`. */
typedef struct {
    void *curl, *headers;
    char *address;           /* may hold a password, so it is never shown */
    _Atomic double deadline; /* by yk_seconds(): calls give up then, unless it is 0 */
} yk_mlflow_client;

/* Makes no call. Close it even after a failure. */
int yk_mlflow_open(yk_mlflow_client *client);
void yk_mlflow_close(yk_mlflow_client *client);

/* A POST that takes over `body`; a GET if `path` has a query. `answer` may be NULL. Fails with
 * YOKE_EINVALID if the server finds fault with the request, and YOKE_ENOTFOUND if it lacks what was
 * asked for. Other failures may pass. */
int yk_mlflow_call(yk_mlflow_client *client, const char *path, json_t *body, json_t **answer);

#endif
