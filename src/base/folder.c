#include "base/folder.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

void yk_names_release(yk_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
}

int yk_names_push(yk_names *names, char *name)
{
    int status = name ? yk_list_push(names, name) : YOKE_ENOMEM;
    if (status)
        free(name);
    return status;
}

int yk_list_folder(const char *folder, const char *inner, yk_names *names)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, inner ? inner : "");
    if (!path)
        return YOKE_ENOMEM;
    DIR *entries = opendir(path);
    if (!entries)
        return errno == ENOENT || errno == ENOTDIR ? YOKE_OK
                                                   : yk_fail_errno("cannot list %s", path);
    int status = YOKE_OK;
    for (const struct dirent *entry; !status && (entry = readdir(entries));) {
        const char *name = entry->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            status =
                yk_names_push(names, inner ? yk_path_join(inner, name) : yk_format("%s", name));
    }
    closedir(entries);
    return status;
}

static bool is_real_folder(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static int list_below(const char *folder, const char *inner, yk_names *names)
{
    YK_AUTO_NAMES(entries);
    YK_TRY(yk_list_folder(folder, inner, &entries));
    for (size_t i = 0; i < entries.count; i++) {
        const char *name = entries.items[i];
        YK_AUTO_FREE char *path = yk_path_join(folder, name);
        if (!path)
            return YOKE_ENOMEM;
        YK_TRY(is_real_folder(path) ? list_below(folder, name, names)
                                    : yk_names_push(names, yk_format("%s", name)));
    }
    return YOKE_OK;
}

int yk_list_tree(const char *folder, yk_names *names)
{
    return list_below(folder, NULL, names);
}

bool yk_exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

bool yk_is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int yk_move_entry(const char *from, const char *to, const char *name)
{
    YK_AUTO_FREE char *source = yk_path_join(from, name), *target = yk_path_join(to, name);
    if (!source || !target)
        return YOKE_ENOMEM;
    char *slash = strrchr(target, '/');
    *slash = '\0';
    YK_TRY(yk_make_folders(target));
    *slash = '/';
    return yk_move(source, target);
}

int yk_move(const char *from, const char *to)
{
    bool is_folder = is_real_folder(from);
    if (rename(from, to) == 0)
        return YOKE_OK;
    if (!is_folder || mkdir(to, 0777) != 0)
        return yk_fail_errno("cannot move %s to %s", from, to);
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_folder(from, NULL, &names));
    for (size_t i = 0; i < names.count; i++)
        YK_TRY(yk_move_entry(from, to, names.items[i]));
    return rmdir(from) == 0 ? YOKE_OK : yk_fail_errno("cannot remove %s", from);
}

int yk_set_aside(const char *folder, const char *name, char **place)
{
    for (int number = 1; !*place; number++) {
        char fresh[32];
        snprintf(fresh, sizeof fresh, "set-aside-%d", number);
        char *path = yk_path_join(folder, fresh);
        if (!path)
            return YOKE_ENOMEM;
        if (yk_exists(path))
            free(path);
        else
            *place = path;
    }
    return yk_move_entry(folder, *place, name);
}
