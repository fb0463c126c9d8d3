#include "comm/secret.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/system.h"

enum { SHORTEST_SECRET = 16, LONGEST_FILE = 1024 };

int yk_key_draw(yk_key *key)
{
    if (RAND_bytes(key->bytes, sizeof key->bytes) != 1)
        return yk_fail(YOKE_EIO, "OpenSSL could not draw random bytes");
    return YOKE_OK;
}

bool yk_key_sign(const yk_key *key, const void *data, size_t size, yk_key *signature)
{
    return HMAC(EVP_sha256(), key->bytes, sizeof key->bytes, data, size, signature->bytes, NULL);
}

bool yk_key_equals(const yk_key *a, const yk_key *b)
{
    return CRYPTO_memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

/* A last newline does not count, so a file and a variable that was filled from it agree. */
static int from_text(yk_key *secret, const char *text, size_t length, const char *source)
{
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    if (length < SHORTEST_SECRET)
        return yk_fail(YOKE_EINVALID,
                       "%s has fewer than %d characters, and could be guessed; " YK_SECRET_REMEDY,
                       source, SHORTEST_SECRET);
    if (!SHA256((const unsigned char *)text, length, secret->bytes))
        return yk_fail(YOKE_ENOMEM, "OpenSSL could not hash %s", source);
    return YOKE_OK;
}

/* A container may have no home folder to write in, and its processes still share /tmp. */
static void choose_path(char path[PATH_MAX])
{
    const char *home = yk_getenv("HOME");
    snprintf(path, PATH_MAX, "%s/.yoke_secret", home ? home : "");
    if (!home || (access(path, F_OK) != 0 && access(home, W_OK) != 0))
        snprintf(path, PATH_MAX, "/tmp/.yoke_secret-%u", (unsigned)geteuid());
}

static int fail_on_file(const char *verb, const char *path)
{
    return yk_fail(YOKE_EINVALID, "cannot %s the job's secret, %s: %s; " YK_SECRET_REMEDY, verb,
                   path, strerror(errno));
}

/* Processes may race to make it. link() lets one win, with a whole file, on NFS too. */
static int make_file(const char *path)
{
    char temporary[PATH_MAX + 8], text[2 * YK_KEY_SIZE + 1];
    yk_key random;
    YK_TRY(yk_key_draw(&random));
    for (size_t i = 0; i < YK_KEY_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", random.bytes[i]);
    text[sizeof text - 1] = '\n';
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC); /* with mode 0600 */
    if (fd < 0)
        return fail_on_file("write", path);
    bool is_made = write(fd, text, sizeof text) == sizeof text && fsync(fd) == 0 &&
                   (link(temporary, path) == 0 || errno == EEXIST);
    int status = is_made ? YOKE_OK : fail_on_file("write", path);
    close(fd);
    unlink(temporary);
    return status;
}

static int read_private(yk_key *secret, int fd, const char *path)
{
    char text[LONGEST_FILE];
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return fail_on_file("read", path);
    if (!S_ISREG(facts.st_mode) || facts.st_uid != geteuid() || facts.st_mode & (S_IRWXG | S_IRWXO))
        return yk_fail(YOKE_EINVALID,
                       "the job's secret, %s, is not a file of this user's alone; delete it, "
                       "or " YK_SECRET_REMEDY,
                       path);
    ssize_t length = read(fd, text, sizeof text);
    return length < 0 ? fail_on_file("read", path) : from_text(secret, text, (size_t)length, path);
}

int yk_secret_find(yk_key *secret, bool is_one_host)
{
    char path[PATH_MAX];
    const char *given = yk_getenv("YOKE_SECRET");
    *secret = (yk_key){0};
    if (given)
        return from_text(secret, given, strlen(given), "YOKE_SECRET");
    if (is_one_host)
        return YOKE_OK;
    choose_path(path);
    if (access(path, F_OK) != 0)
        YK_TRY(make_file(path));
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail_on_file("read", path);
    int status = read_private(secret, fd, path);
    close(fd);
    return status;
}
