/* How the processes of a job find process 0. No socket here blocks. */
#ifndef YK_COMM_SOCKETS_H
#define YK_COMM_SOCKETS_H

#include "comm/launcher.h"

typedef struct {
    int fd, port;
    bool may_widen; /* it is on loopback, and the job may yet turn out to have other hosts */
} yk_listener;

/* On one host, a socket with no file and no port. Otherwise a port at the launcher's address; or if
 * it gave none a free port, which is then written into it with this host's addresses. */
int yk_listen(yk_launcher *launcher, yk_listener *listener);

/* Moves a listener from loopback to every interface. */
void yk_widen(yk_listener *listener);

/* Whether the kernel vouches for its peer, and for what that sends. */
bool yk_is_local_socket(int fd);

/* -1 if there is nobody, or somebody of another user's. */
int yk_accept(int listener);

/* Tries once. -1 if nobody listens yet, with the reason as the last error. */
int yk_connect(const yk_launcher *launcher);

typedef struct {
    char text[600];
} yk_place;
yk_place yk_meeting_place(const yk_launcher *launcher);

#endif
