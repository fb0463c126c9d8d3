#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

bool yk_is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool yk_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool yk_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot, extension);
}

char *yk_path_join(const char *folder, const char *name)
{
    size_t length = strlen(folder);
    return yk_format("%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/", name);
}

bool yk_folder_has(const char *folder, const char *file_name)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, file_name);
    return path && yk_is_file(path);
}

int yk_make_folders(const char *path)
{
    YK_AUTO_FREE char *partial = yk_format("%s/", path);
    if (!partial)
        return YOKE_ENOMEM;
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!yk_is_folder(partial) && mkdir(partial, 0777) != 0 &&
            !(errno == EEXIST && yk_is_folder(partial)))
            return yk_fail_errno("cannot create the folder %s", partial);
        *slash = '/';
    }
    return YOKE_OK;
}

static int read_stream(FILE *stream, const char *path, yk_bytes *content)
{
    do {
        YK_TRY(yk_list_reserve(content, 1 << 16));
        content->count += fread(content->items + content->count, 1,
                                content->capacity - content->count - 1, stream);
        if (ferror(stream))
            return yk_fail_errno("cannot read %s", path);
    } while (!feof(stream));
    content->items[content->count] = '\0';
    return YOKE_OK;
}

int yk_read_file(const char *path, char **data, size_t *size)
{
    *data = NULL;
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return yk_fail_errno("cannot open %s", path);
    yk_bytes content = {0};
    int status = read_stream(stream, path, &content);
    fclose(stream);
    if (status) {
        free(content.items);
        return status;
    }
    *data = content.items;
    if (size)
        *size = content.count;
    return YOKE_OK;
}

int yk_atomic_open(yk_atomic_file *file, const char *path)
{
    static atomic_uint serial;
    *file = (yk_atomic_file){
        .path = yk_format("%s", path),
        .temporary = yk_format("%s.%d-%u.tmp", path, (int)getpid(), atomic_fetch_add(&serial, 1)),
    };
    if (!file->path || !file->temporary)
        return yk_atomic_finish(file, YOKE_ENOMEM);
    file->stream = fopen(file->temporary, "wbe");
    return file->stream ? YOKE_OK : yk_atomic_finish(file, yk_fail_errno("cannot write %s", path));
}

int yk_atomic_write(yk_atomic_file *file, const void *data, size_t size)
{
    if (size && fwrite(data, 1, size, file->stream) != size)
        return yk_fail_errno("cannot write %s", file->path);
    return YOKE_OK;
}

int yk_atomic_finish(yk_atomic_file *file, int status)
{
    if (file->stream) {
        if (!status && (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0))
            status = yk_fail_errno("cannot write %s", file->path);
        if (fclose(file->stream) != 0 && !status)
            status = yk_fail_errno("cannot write %s", file->path);
        if (!status && rename(file->temporary, file->path) != 0)
            status = yk_fail_errno("cannot replace %s", file->path);
        if (status)
            unlink(file->temporary);
    }
    free(file->path);
    free(file->temporary);
    *file = (yk_atomic_file){0};
    return status;
}

int yk_write_file(const char *path, const void *data, size_t size)
{
    yk_atomic_file file;
    YK_TRY(yk_atomic_open(&file, path));
    return yk_atomic_finish(&file, yk_atomic_write(&file, data, size));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

int yk_remove_tree(const char *path)
{
    if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT)
        return YOKE_OK;
    return yk_fail_errno("cannot remove %s", path);
}

static int sync_path(const char *path, int flags)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | flags);
    bool failed = file < 0 || (fsync(file) != 0 && errno != EINVAL && errno != ENOTSUP);
    int status = failed ? yk_fail_errno("cannot write %s", path) : YOKE_OK;
    if (file >= 0)
        close(file);
    return status;
}

int yk_sync_folder(const char *path)
{
    return sync_path(path, O_DIRECTORY);
}

int yk_sync_file(const char *path)
{
    return sync_path(path, 0);
}
