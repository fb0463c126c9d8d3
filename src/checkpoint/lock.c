#include "checkpoint/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

/* Its last holder removes the file, perhaps just after this process opened it. */
static bool is_still_at(int file, const char *path)
{
    struct stat opened, named;
    return fstat(file, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

int yk_lock_folder(yk_lock *lock, const char *folder)
{
    if (lock->path)
        return YOKE_OK;
    YK_TRY(yk_make_folders(folder));
    YK_AUTO_FREE char *path = yk_path_join(folder, ".yoke-lock");
    for (int tries = 0; path; tries++) {
        int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (file < 0)
            return yk_fail_errno("cannot write in %s", folder);
        bool is_locked = flock(file, LOCK_EX | LOCK_NB) == 0;
        if (!is_locked && errno == EWOULDBLOCK) {
            close(file);
            return yk_fail(YOKE_EINVALID, "another run is using %s", folder);
        }
        if (!is_locked)
            yk_log_warning("%s cannot be locked, so make sure that no other run uses it", folder);
        if (is_still_at(file, path) || tries == 8) {
            *lock = (yk_lock){path, file};
            path = NULL;
            return YOKE_OK;
        }
        close(file);
    }
    return YOKE_ENOMEM;
}

void yk_unlock(yk_lock *lock)
{
    if (!lock->path)
        return;
    unlink(lock->path);
    close(lock->file);
    free(lock->path);
    *lock = (yk_lock){0};
}
