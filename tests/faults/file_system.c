/* Preloaded into a process, it makes the file system misbehave as these variables say:
 *
 *     LIKE_A_BUCKET   if set, folders cannot be renamed, and nothing can be linked or locked
 *     KILL_AT_CHANGE  the process is killed in place of its Nth rename or removal
 *     FREE_BYTES      what statvfs() reports
 *     NO_ROOM_FOR     a pattern of the paths that cannot be written */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

// NOLINTBEGIN
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int refuse(int error)
{
    errno = error;
    return -1;
}

static void count_change(void)
{
    static _Atomic long changes;
    const char *fatal = getenv("KILL_AT_CHANGE");
    if (fatal && ++changes == atol(fatal))
        raise(SIGKILL);
}

static int is_bucket_folder(const char *path)
{
    struct stat info;
    return getenv("LIKE_A_BUCKET") && lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

int rename(const char *from, const char *to)
{
    count_change();
    return is_bucket_folder(from) ? refuse(ENOTSUP) : REAL(rename)(from, to);
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    count_change();
    return is_bucket_folder(from) ? refuse(EINVAL)
                                  : REAL(renameat2)(from_folder, from, to_folder, to, flags);
}

int unlink(const char *path)
{
    count_change();
    return REAL(unlink)(path);
}

int link(const char *from, const char *to)
{
    return getenv("LIKE_A_BUCKET") ? refuse(ENOTSUP) : REAL(link)(from, to);
}

int flock(int file, int operation)
{
    return getenv("LIKE_A_BUCKET") ? refuse(ENOSYS) : REAL(flock)(file, operation);
}

int statvfs(const char *path, struct statvfs *info)
{
    int result = REAL(statvfs)(path, info);
    if (getenv("FREE_BYTES")) {
        info->f_frsize = 1;
        info->f_bavail = strtoul(getenv("FREE_BYTES"), NULL, 10);
    }
    return result;
}

FILE *fopen(const char *path, const char *mode)
{
    const char *pattern = getenv("NO_ROOM_FOR");
    if (pattern && *mode == 'w' && fnmatch(pattern, path, 0) == 0) {
        errno = ENOSPC;
        return NULL;
    }
    return REAL(fopen)(path, mode);
}
// NOLINTEND
