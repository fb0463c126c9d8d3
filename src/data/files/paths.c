#include "data/files/paths.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "data/files/outputs.h"

#define WILDCARDS "*?["

enum { DEEPEST_FOLDER = 32 };

/* Of the path without the extension of a compressed file. */
static size_t unpacked_length(const char *path)
{
    static const char *const packed[] = {".gz", ".zst", ".zstd", ".xz", ".bz2", ".zip"};
    for (size_t i = 0; i < YK_COUNT(packed); i++)
        if (yk_has_extension(path, packed[i]))
            return strlen(path) - strlen(packed[i]);
    return strlen(path);
}

bool yk_is_named_as(const char *path, const char *extension)
{
    size_t end = unpacked_length(path), length = strlen(extension);
    return end >= length && !strncasecmp(path + end - length, extension, length);
}

yk_file_kind yk_kind_of_name(const char *path)
{
    static const struct {
        const char *ending;
        yk_file_kind kind;
    } kinds[] = {{".txt", YK_PLAIN},   {".csv", YK_CSV},          {".tsv", YK_TSV},
                 {".tab", YK_TSV},     {".json", YK_JSON},        {".jsonl", YK_JSON},
                 {".ndjson", YK_JSON}, {".parquet", YK_COLUMNAR}, {".arrow", YK_COLUMNAR},
                 {".conll", YK_CONLL}, {".conllu", YK_CONLL},     {".iob", YK_CONLL},
                 {".iob2", YK_CONLL},  {".bio", YK_CONLL}};
    for (size_t i = 0; i < YK_COUNT(kinds); i++)
        if (yk_is_named_as(path, kinds[i].ending))
            return kinds[i].kind;
    return YK_UNNAMED;
}

void yk_warn_of_left_out(const char *path, const yk_paths *left_out)
{
    if (left_out->count)
        yk_log_warning("%s: files left out for their extensions: %zu, the first being %s", path,
                       left_out->count, left_out->items[0]);
}

int yk_paths_add(yk_paths *paths, const char *path)
{
    YK_TRY(yk_list_reserve(paths, 1));
    paths->items[paths->count] = yk_format("%s", path);
    return paths->items[paths->count++] ? YOKE_OK : YOKE_ENOMEM;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Not a.csv.zip beside the a.csv that came out of it. */
static bool is_data(const char *path)
{
    char unpacked[PATH_MAX];
    size_t length = unpacked_length(path);
    snprintf(unpacked, sizeof unpacked, "%.*s", (int)length, path);
    return yk_kind_of_name(path) != YK_UNNAMED && !(path[length] && yk_is_file(unpacked));
}

static int walk(const char *folder, int depth, yk_paths *paths, yk_paths *others)
{
    struct dirent **entries;
    if (depth > DEEPEST_FOLDER)
        return yk_fail(YOKE_EINVALID, "%s lies over %d folders deep; remove any link that loops",
                       folder, DEEPEST_FOLDER);
    int count = scandir(folder, &entries, is_visible, versionsort), status = YOKE_OK;
    if (count < 0)
        return yk_fail_errno("cannot read the folder %s", folder);
    yk_outputs outputs = {0};
    for (int i = 0; i < count; free(entries[i++])) {
        YK_AUTO_FREE char *path = status ? NULL : yk_path_join(folder, entries[i]->d_name);
        bool is_output = false;
        if (!status)
            status = path ? yk_is_output(&outputs, path, &is_output) : YOKE_ENOMEM;
        if (status || is_output)
            continue;
        status = yk_is_folder(path) ? walk(path, depth + 1, paths, others)
                                    : yk_paths_add(is_data(path) ? paths : others, path);
    }
    yk_outputs_release(&outputs);
    free(entries);
    return status;
}

/* Such as an output folder. */
static int has_nothing_of_the_users(const char *folder, bool *has_nothing)
{
    yk_paths files = {0};
    int status = walk(folder, 0, &files, &files);
    *has_nothing = files.count == 0;
    yk_paths_release(&files);
    return status;
}

static int add_path(yk_paths *paths, const char *path)
{
    if (!strcmp(path, "-") || !yk_is_folder(path))
        return yk_paths_add(paths, path);
    yk_paths others = {0};
    size_t before = paths->count;
    int status = walk(path, 0, paths, &others);
    if (!status && paths->count == before)
        status = yk_fail(YOKE_EINVALID,
                         "the folder %s has no " YK_DATA_FILES
                         "; choose others by a pattern, such as '%s/*.md'",
                         path, path);
    if (!status)
        yk_warn_of_left_out(path, &others);
    yk_paths_release(&others);
    return status;
}

static int compare_paths(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* A pattern that ends in a file's own name asks for that file, whoever wrote it. */
static int add_matches(yk_paths *paths, const char *pattern, const glob_t *found)
{
    const char *slash = strrchr(pattern, '/');
    bool ends_in_name = slash && slash[1] && !strpbrk(slash, WILDCARDS);
    yk_outputs outputs = {0};
    size_t before = paths->count;
    int status = YOKE_OK;
    for (size_t i = 0; !status && i < found->gl_pathc; i++) {
        const char *path = found->gl_pathv[i];
        bool is_skipped = false;
        if (!ends_in_name)
            status = yk_is_output(&outputs, path, &is_skipped);
        if (!status && !is_skipped && yk_is_folder(path))
            status = has_nothing_of_the_users(path, &is_skipped);
        if (!status && !is_skipped)
            status = yk_paths_add(paths, path);
    }
    yk_outputs_release(&outputs);
    if (status || paths->count > before)
        return status;
    return yk_fail(YOKE_EINVALID,
                   "%s matches only empty folders and what yoke wrote; name the data's own files",
                   pattern);
}

/* A name that exists is never a pattern. */
static int add_name(yk_paths *paths, const char *name)
{
    if (!strpbrk(name, WILDCARDS) || access(name, F_OK) == 0)
        return yk_paths_add(paths, name);
    glob_t found;
    int outcome = glob(name, GLOB_NOSORT | GLOB_TILDE, NULL, &found), status = YOKE_OK;
    if (outcome == GLOB_NOSPACE)
        status = yk_fail(YOKE_ENOMEM, "out of memory");
    else if (outcome)
        status =
            yk_fail(YOKE_ENOTFOUND, "no file matches %s; check the folder and the pattern", name);
    else
        qsort(found.gl_pathv, found.gl_pathc, sizeof(char *), compare_paths);
    if (!status)
        status = add_matches(paths, name, &found);
    globfree(&found);
    return status;
}

static int add_names(yk_paths *paths, const char *value)
{
    json_auto_t *names = NULL;
    if (!strncmp(value, "[\"", 2))
        YK_TRY(yk_json_try(value, strlen(value), 0, &names, NULL));
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (!json_is_string(json_array_get(names, i)))
            return yk_fail(YOKE_EINVALID, "%s must be a list of paths", value);
        YK_TRY(add_name(paths, json_string_value(json_array_get(names, i))));
    }
    return names ? YOKE_OK : add_name(paths, value);
}

int yk_paths_trace(const char *value, yk_paths *paths, yk_origins *origins)
{
    yk_paths names = {0};
    int status = add_names(&names, value);
    for (size_t i = 0; !status && i < names.count; i++) {
        status = add_path(paths, names.items[i]);
        while (!status && origins->roots.count < paths->count)
            status = yk_list_push(&origins->roots, strlen(names.items[i]));
    }
    origins->names = names.count;
    yk_paths_release(&names);
    return status;
}

int yk_paths_find(const char *value, yk_paths *paths)
{
    yk_origins origins = {0};
    int status = yk_paths_trace(value, paths, &origins);
    free(origins.roots.items);
    return status;
}

void yk_paths_release(yk_paths *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        free(paths->items[i]);
    free(paths->items);
}
