/* How the two ends of a new connection prove the job's secret, by challenge and response:
 *
 *   listener: the version, and a nonce
 *   caller:   a nonce, and an HMAC of both
 *   listener: another HMAC of both, or zeros if the caller's was wrong
 *
 * Each message has a fixed size, so nothing of a stranger's is parsed. */
#ifndef YK_COMM_HANDSHAKE_H
#define YK_COMM_HANDSHAKE_H

#include "comm/wire.h"

typedef struct {
    int32_t magic;
    yk_key nonce;
} yk_challenge;

typedef struct {
    yk_key nonce, proof;
} yk_response;

/* The listener's side, which never blocks. */
typedef struct {
    int fd;
    yk_challenge challenge;
    yk_response response;
    size_t received;
} yk_handshake;

typedef enum { YK_UNDECIDED, YK_PROVEN, YK_DISPROVEN, YK_GONE } yk_handshake_state;

/* Sends the challenge. False if that fails. */
bool yk_handshake_begin(yk_handshake *handshake, int fd);

/* Reads what has come. On YK_PROVEN, `connection` is ready for messages. */
yk_handshake_state yk_handshake_continue(yk_handshake *handshake, const yk_key *secret,
                                         yk_connection *connection);

/* The caller's side. YOKE_ENETWORK if the listener hung up, so that another call may succeed, and
 * YOKE_EINVALID if it is no part of this job. `fd` stays open. */
int yk_handshake_call(int fd, const yk_key *secret, int seconds, yk_connection *connection);

#endif
