/* Keeps two runs out of one folder. The system frees the lock of a process that dies. */
#ifndef YK_CHECKPOINT_LOCK_H
#define YK_CHECKPOINT_LOCK_H

/* All zeros is one that is not held. */
typedef struct {
    char *path;
    int file;
} yk_lock;

/* Creates the folder if needed. Does nothing if the lock is held already. */
int yk_lock_folder(yk_lock *lock, const char *folder);
void yk_unlock(yk_lock *lock);

#endif
