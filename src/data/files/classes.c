#include "data/files/classes.h"

#include <string.h>

#include "base/file.h"
#include "data/files/split_names.h"
#include "data/files/window.h"

static bool are_equal(yk_text a, yk_text b)
{
    return a.size == b.size && !memcmp(a.data, b.data, a.size);
}

/* The last name among the path's first `end` bytes. */
static yk_text last_name(const char *path, size_t end)
{
    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    return (yk_text){path + start, end - start};
}

/* Leaves `files` empty unless the path is an archive. */
static int list_archive(const char *path, yk_paths *files)
{
    yk_unpacker unpacker;
    int status = yk_unpacker_open(&unpacker, path);
    while (!status && !unpacker.has_ended)
        status = yk_unpacker_next(&unpacker, files);
    if (!unpacker.is_archive) {
        yk_paths_release(files);
        *files = (yk_paths){0};
    }
    yk_unpacker_close(&unpacker);
    return status;
}

/* An archive often wraps all in a folder, which is no class. */
static size_t skip_shared_folders(const yk_paths *files, size_t root)
{
    const char *first = files->items[0];
    for (const char *end; (end = strchr(first + root + 1, '/')) && strchr(end + 1, '/');) {
        for (size_t i = 1; i < files->count; i++)
            if (strncmp(files->items[i], first, (size_t)(end + 1 - first)) != 0)
                return root;
        root = (size_t)(end - first);
    }
    return root;
}

int yk_classes_list(yk_classes *classes, const yk_paths *paths, const yk_origins *origins)
{
    yk_origins *own = &classes->origins;
    const char *first = paths->items[0];
    own->names = origins->names;
    if (paths->count == 1 && strcmp(first, "-") != 0 && yk_is_file(first))
        YK_TRY(list_archive(first, &classes->files));
    classes->is_archive = classes->files.count > 0;
    size_t root = classes->is_archive ? skip_shared_folders(&classes->files, strlen(first)) : 0;
    for (size_t i = 0; !classes->is_archive && i < paths->count; i++)
        YK_TRY(yk_paths_add(&classes->files, paths->items[i]));
    for (size_t i = 0; i < classes->files.count; i++)
        YK_TRY(yk_list_push(&own->roots, classes->is_archive ? root : origins->roots.items[i]));
    return YOKE_OK;
}

void yk_classes_release(yk_classes *classes)
{
    yk_paths_release(&classes->files);
    free(classes->origins.roots.items);
}

yk_text yk_class_of(const yk_classes *classes, size_t file)
{
    const char *path = classes->files.items[file];
    size_t root = classes->origins.roots.items[file];
    yk_text name = last_name(path, root);
    if (!path[root]) {
        name = last_name(path, (size_t)(name.data - path));
    } else if (classes->origins.names == 1) {
        name.data = path + root + strspn(path + root, "/");
        name.size = strchr(name.data, '/') ? strcspn(name.data, "/") : 0;
    }
    if (strspn(name.data, ".") >= name.size)
        name.size = 0;
    return name;
}

/* The path up to its class. */
static yk_text above(const char *path, yk_text class)
{
    return (yk_text){path, (size_t)(class.data - path)};
}

bool yk_classes_are_several(const yk_classes *classes)
{
    yk_text first = {0}, parent = {0};
    bool are_several = false;
    for (size_t i = 0; i < classes->files.count; i++) {
        const char *path = classes->files.items[i];
        yk_text class = yk_class_of(classes, i);
        if (!path[classes->origins.roots.items[i]] || yk_kind_of_name(path) != YK_PLAIN)
            return false;
        if (!class.size)
            continue;
        if (!first.size) {
            first = class;
            parent = above(path, class);
        }
        if (!are_equal(parent, above(path, class)))
            return false;
        are_several |= !are_equal(first, class);
    }
    return are_several;
}

static int refuse_split(const char *path, yk_text class)
{
    return yk_fail(YOKE_EINVALID,
                   "%.*s is a split of the data, and not a class; give each split to its own "
                   "option, such as --train_file or --validation_file, with a folder for each "
                   "class in it",
                   (int)(class.data + class.size - path), path);
}

static int check_file(const char *path, yk_text class, bool is_one_name)
{
    yk_file_kind kind = yk_kind_of_name(path);
    if (kind != YK_PLAIN && kind != YK_UNNAMED)
        return yk_fail(YOKE_EINVALID,
                       "%s holds records, and a class's folder has one text in each file; move it",
                       path);
    if (!class.size)
        return yk_fail(YOKE_EINVALID,
                       "%s lies in no class's folder; move it, or name the classes' folders, as "
                       "with the pattern '%.*s*/'",
                       path, (int)(class.data - path), path);
    const char *below = class.data + class.size;
    bool has_subfolder = strchr(below + strspn(below, "/"), '/') != NULL;
    if (has_subfolder && yk_split_named(class) != YK_NO_SPLIT)
        return refuse_split(path, class);
    if (has_subfolder && is_one_name)
        return yk_fail(YOKE_EINVALID,
                       "%s lies in two folders that could be its class; name each class's folder, "
                       "as with the pattern '%.*s*/'",
                       path, (int)(class.data - path), path);
    if (yk_valid_utf8_size(class) < class.size)
        return yk_fail(YOKE_EINVALID, "%s: the folder's name is not UTF-8; rename it", path);
    return YOKE_OK;
}

int yk_classes_check(const yk_classes *classes)
{
    bool are_splits = true; /* beside car/ and plane/, train/ is a class */
    for (size_t i = 0; i < classes->files.count; i++) {
        yk_text class = yk_class_of(classes, i);
        YK_TRY(check_file(classes->files.items[i], class, classes->origins.names == 1));
        are_splits &= yk_split_named(class) != YK_NO_SPLIT;
    }
    return are_splits ? refuse_split(classes->files.items[0], yk_class_of(classes, 0)) : YOKE_OK;
}
