/* The secret that the processes of a job prove to each other. It never goes into a message. */
#ifndef YK_COMM_SECRET_H
#define YK_COMM_SECRET_H

#include "base/error.h"

enum { YK_KEY_SIZE = 32 };

#define YK_SECRET_REMEDY                                                                     \
    "run `openssl rand -hex 32` once, and add `export YOKE_SECRET=<its output>` before the " \
    "command on every host"

/* A key for HMAC-SHA256, or one of its results. */
typedef struct {
    unsigned char bytes[YK_KEY_SIZE];
} yk_key;

/* From YOKE_SECRET, or else from the user's private file, which is made if it is missing. One host
 * needs no file, since its socket admits only the same user. */
int yk_secret_find(yk_key *secret, bool is_one_host);

int yk_key_draw(yk_key *key);

/* The HMAC of `data`. False if libcrypto fails. */
bool yk_key_sign(const yk_key *key, const void *data, size_t size, yk_key *signature);

/* In constant time. */
bool yk_key_equals(const yk_key *a, const yk_key *b);

#endif
