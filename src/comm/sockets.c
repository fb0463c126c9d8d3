#include "comm/sockets.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"

enum { STREAM = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK };

/* The peer's kernel answers even while its process is busy, so silence means a lost host. */
enum { SILENT_MILLISECONDS = 6000, CONNECT_MILLISECONDS = 2000 };

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static int tuned(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENT_MILLISECONDS);
    return fd;
}

static int discard(int fd)
{
    int number = errno;
    if (fd >= 0)
        close(fd);
    errno = number;
    return -1;
}

bool yk_is_local_socket(int fd)
{
    int family = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX;
}

static bool is_of_another_user(int fd)
{
    struct ucred peer;
    return yk_is_local_socket(fd) &&
           (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
            peer.uid != geteuid());
}

static struct sockaddr_un local_address(const yk_launcher *launcher)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "yoke-%u-%s-%d",
             (unsigned)geteuid(), launcher->job.text, launcher->port);
    return address;
}

yk_place yk_meeting_place(const yk_launcher *launcher)
{
    yk_place place = {"this host"};
    if (!launcher->is_one_host)
        snprintf(place.text, sizeof place.text, "%s port %d", launcher->hosts, launcher->port);
    return place;
}

static int listen_at(const void *address, socklen_t size)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, STREAM, 0);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0 ? fd : discard(fd);
}

static struct addrinfo *resolve(const char *host, int port)
{
    char service[8];
    struct addrinfo *found = NULL;
    snprintf(service, sizeof service, "%d", port);
    int code = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code)
        yk_error_set("%s", gai_strerror(code));
    return code ? NULL : found;
}

static bool is_loopback(const struct addrinfo *found)
{
    const struct sockaddr_in *four = (const struct sockaddr_in *)found->ai_addr;
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)found->ai_addr;
    return found->ai_family == AF_INET6 ? IN6_IS_ADDR_LOOPBACK(&six->sin6_addr)
                                        : ntohl(four->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool is_name(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) != 1 && inet_pton(AF_INET6, host, &address) != 1;
}

/* AF_INET6 takes callers of both families, on a host that has it. */
static int listen_everywhere(int family, int port)
{
    const struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    const struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = four.sin_port};
    int fd = family == AF_INET6 ? listen_at(&six, sizeof six) : -1;
    return fd >= 0 ? fd : listen_at(&four, sizeof four);
}

/* A name for loopback does not show that the job has one host: Kubeflow tells rank 0 alone
 * "localhost", and Debian gives a host's own name a loopback address. The address may also be a
 * service's or a router's, and then is on no interface here. */
static int listen_at_master(const yk_launcher *launcher, bool *may_widen)
{
    struct addrinfo *found = resolve(launcher->hosts, launcher->port);
    const bool is_named = is_name(launcher->hosts);
    int fd = -1, family = found && !is_loopback(found) ? found->ai_family : AF_INET6;
    errno = EADDRNOTAVAIL;
    for (const struct addrinfo *a = found; a && fd < 0 && errno != EADDRINUSE; a = a->ai_next) {
        if (is_loopback(a) && is_named && launcher->has_other_hosts)
            continue;
        fd = listen_at(a->ai_addr, a->ai_addrlen);
        *may_widen = fd >= 0 && is_loopback(a) && (is_named || launcher->has_other_hosts);
    }
    bool is_taken = errno == EADDRINUSE;
    if (found)
        freeaddrinfo(found);
    errno = EADDRINUSE;
    return fd >= 0 || is_taken ? fd : listen_everywhere(family, launcher->port);
}

void yk_widen(yk_listener *listener)
{
    struct sockaddr_storage loopback = {0};
    socklen_t size = sizeof loopback;
    getsockname(listener->fd, (struct sockaddr *)&loopback, &size);
    close(listener->fd);
    listener->may_widen = false;
    listener->fd = listen_everywhere(AF_INET6, listener->port);
    if (listener->fd >= 0) {
        yk_log_info("waiting    for other hosts too, at port %d of every interface",
                    listener->port);
        return;
    }
    yk_log_warning("rank 0 cannot listen for other hosts at port %d: %s", listener->port,
                   strerror(errno));
    listener->fd = listen_at(&loopback, size);
}

static int listen_at_any_port(yk_launcher *launcher)
{
    struct sockaddr_in bound = {0};
    struct ifaddrs *interfaces;
    int fd = listen_everywhere(AF_INET, 0);
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) != 0 ||
        getifaddrs(&interfaces) != 0)
        return discard(fd);
    launcher->port = ntohs(bound.sin_port);
    char *at = launcher->hosts, *end = at + sizeof launcher->hosts - INET_ADDRSTRLEN - 1;
    for (const struct ifaddrs *i = interfaces; i && at < end; i = i->ifa_next) {
        if (!i->ifa_addr || i->ifa_addr->sa_family != AF_INET ||
            (i->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        if (at > launcher->hosts)
            *at++ = ',';
        inet_ntop(AF_INET, &((struct sockaddr_in *)i->ifa_addr)->sin_addr, at, INET_ADDRSTRLEN);
        at += strlen(at);
    }
    freeifaddrs(interfaces);
    return fd;
}

int yk_listen(yk_launcher *launcher, yk_listener *listener)
{
    const struct sockaddr_un local = local_address(launcher);
    listener->may_widen = false;
    listener->fd = launcher->is_one_host ? listen_at(&local, sizeof local)
                   : *launcher->hosts    ? listen_at_master(launcher, &listener->may_widen)
                                         : listen_at_any_port(launcher);
    listener->port = launcher->port;
    if (listener->fd >= 0)
        return YOKE_OK;
    yk_error_from_errno("rank 0 cannot listen for the others at %s",
                        yk_meeting_place(launcher).text);
    return yk_fail(YOKE_ENETWORK, "%s; give every rank another MASTER_PORT or YOKE_PORT",
                   yoke_error_last());
}

int yk_accept(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    return fd < 0 || is_of_another_user(fd) ? discard(fd) : tuned(fd);
}

/* With nobody listening, a port that the system also hands out can end up connected to itself. */
static bool is_own_peer(int fd)
{
    struct sockaddr_storage own = {0}, peer = {0};
    socklen_t size = sizeof own;
    getsockname(fd, (struct sockaddr *)&own, &size);
    getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    return own.ss_family != AF_UNIX && !memcmp(&own, &peer, size);
}

static int connect_to(const void *address, socklen_t size)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, STREAM, 0);
    int problem = fd >= 0 && connect(fd, address, size) == 0 ? 0 : errno;
    if (problem == EINPROGRESS) {
        problem = ETIMEDOUT;
        if (poll(&(struct pollfd){fd, POLLOUT, 0}, 1, CONNECT_MILLISECONDS) == 1)
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    }
    if (!problem && fd >= 0 && !is_of_another_user(fd) && !is_own_peer(fd))
        return tuned(fd);
    yk_error_set("%s", strerror(problem ? problem : ECONNREFUSED));
    return discard(fd);
}

int yk_connect(const yk_launcher *launcher)
{
    const struct sockaddr_un local = local_address(launcher);
    if (launcher->is_one_host)
        return connect_to(&local, sizeof local);
    char hosts[sizeof launcher->hosts], *rest;
    int fd = -1;
    memcpy(hosts, launcher->hosts, sizeof hosts);
    for (char *host = strtok_r(hosts, ",", &rest); host && fd < 0;
         host = strtok_r(NULL, ",", &rest)) {
        struct addrinfo *found = resolve(host, launcher->port);
        for (const struct addrinfo *a = found; a && fd < 0; a = a->ai_next)
            fd = connect_to(a->ai_addr, a->ai_addrlen);
        if (found)
            freeaddrinfo(found);
    }
    return fd;
}
