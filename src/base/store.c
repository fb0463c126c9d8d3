#include "base/store.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/system.h"

enum { MOST_ON_HEAP = 16 << 20, FILE_STEP = 64 << 20 };

#define NO_ROOM "cannot keep the data on disk; free some space, or set YOKE_CACHE to another folder"

char *yk_cache_folder(void)
{
    const char *own = yk_getenv("YOKE_CACHE"), *shared = yk_getenv("XDG_CACHE_HOME");
    const char *home = yk_getenv("HOME");
    char *folder = own      ? yk_format("%s", own)
                   : shared ? yk_path_join(shared, "yoke")
                   : home   ? yk_path_join(home, ".cache/yoke")
                            : NULL;
    bool is_users_own = own && yk_is_folder(own);
    if (folder && !yk_make_folders(folder)) {
        if (!is_users_own)
            chmod(folder, S_IRWXU);
        return folder;
    }
    free(folder);
    return NULL;
}

int yk_cache_open_file(yk_atomic_file *file, const char *path)
{
    YK_TRY(yk_atomic_open(file, path));
    if (fchmod(fileno(file->stream), S_IRUSR | S_IWUSR) == 0)
        return YOKE_OK;
    return yk_atomic_finish(file, yk_fail_errno("cannot make %s private", path));
}

/* -1 if there is nowhere to put one. The cache comes first, since /tmp is often memory. */
static int open_nameless_file(void)
{
    YK_AUTO_FREE char *cache = yk_cache_folder();
    const char *const folders[] = {cache, yk_getenv("TMPDIR"), "/tmp"};
    for (size_t i = 0; i < YK_COUNT(folders); i++) {
        YK_AUTO_FREE char *path = folders[i] ? yk_path_join(folders[i], "yoke-XXXXXX") : NULL;
        int file = path ? mkostemp(path, O_CLOEXEC) : -1;
        if (file >= 0) {
            unlink(path);
            return file;
        }
    }
    return -1;
}

/* The disk's room is taken first: a mapping reports a full disk only with SIGBUS. */
static int extend_file(yk_store *store, size_t needed)
{
    size_t size = (size_t)yk_round_up((int64_t)needed, FILE_STEP);
    if ((errno = posix_fallocate(store->file, (off_t)store->size, (off_t)(size - store->size))))
        return yk_fail_errno(NO_ROOM);
    yk_store_rest(store);
    void *memory = store->memory
                       ? mremap(store->memory, store->size, size, MREMAP_MAYMOVE)
                       : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, store->file, 0);
    if (memory == MAP_FAILED)
        return yk_fail(YOKE_ENOMEM, "out of address space for %zu bytes of data", size);
    store->memory = memory;
    store->size = size;
    return YOKE_OK;
}

static int extend(yk_store *store, size_t needed)
{
    return store->kind == YK_IN_OWN_FILE ? extend_file(store, needed)
                                         : yk_grow(&store->memory, &store->size, needed, 1);
}

static int move(yk_store *store, const void *items, size_t used, size_t needed)
{
    yk_store larger = {.file = needed > MOST_ON_HEAP ? open_nameless_file() : -1};
    larger.kind = larger.file < 0 ? YK_ON_HEAP : YK_IN_OWN_FILE;
    int status = extend(&larger, larger.file < 0 ? needed + needed / 2 : needed);
    if (!status && used)
        memcpy(larger.memory, items, used);
    yk_store_release(status ? &larger : store);
    if (!status)
        *store = larger;
    return status;
}

int yk_store_grow(yk_store *store, void *pointer_to_items, size_t count, size_t *capacity,
                  size_t extra, size_t item_size)
{
    if (count + extra <= *capacity)
        return YOKE_OK;
    char *items;
    memcpy(&items, pointer_to_items, sizeof items);
    size_t needed = (count + extra) * item_size;
    bool stays = items == store->memory && (store->kind == YK_IN_OWN_FILE ||
                                            (store->kind == YK_ON_HEAP && needed <= MOST_ON_HEAP));
    YK_TRY(stays ? extend(store, needed) : move(store, items, count * item_size, needed));
    memcpy(pointer_to_items, &store->memory, sizeof store->memory);
    *capacity = store->size / item_size;
    return YOKE_OK;
}

int yk_store_map(yk_store *store, const char *path)
{
    struct stat info;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    void *memory = file < 0 || fstat(file, &info) != 0
                       ? MAP_FAILED
                       : mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, file, 0);
    int status = memory == MAP_FAILED ? yk_fail_errno("cannot read %s", path) : YOKE_OK;
    if (!status)
        *store = (yk_store){YK_READ_ONLY, memory, (size_t)info.st_size, -1};
    if (file >= 0)
        close(file);
    return status;
}

void yk_store_rest(const yk_store *store)
{
    if (store->kind != YK_ON_HEAP && store->memory)
        madvise(store->memory, store->size, MADV_DONTNEED);
}

void yk_store_release(yk_store *store)
{
    if (store->kind == YK_ON_HEAP)
        free(store->memory);
    else if (store->memory)
        munmap(store->memory, store->size);
    if (store->kind == YK_IN_OWN_FILE)
        close(store->file);
    *store = (yk_store){0};
}
