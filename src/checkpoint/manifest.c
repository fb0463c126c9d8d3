#include "checkpoint/manifest.h"

#include <dirent.h>
#include <string.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"
#include "hub/names.h"

static int list_folder(json_t *files, const char *path, size_t root_length);

static int list_entry(json_t *files, const char *folder, const char *name, size_t root_length)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    yk_digest digest;
    if (!path)
        return YOKE_ENOMEM;
    if (yk_is_folder(path))
        return list_folder(files, path, root_length);
    YK_TRY(yk_digest_of_file(path, &digest));
    return yk_json_put(files, path + root_length + 1, json_string(digest.text));
}

static int list_folder(json_t *files, const char *path, size_t root_length)
{
    DIR *folder = opendir(path);
    if (!folder)
        return yk_fail_errno("cannot list %s", path);
    int status = YOKE_OK;
    for (const struct dirent *entry; !status && (entry = readdir(folder));)
        if (*entry->d_name != '.')
            status = list_entry(files, path, entry->d_name, root_length);
    closedir(folder);
    return status ? status : yk_sync_folder(path);
}

int yk_manifest_write(const char *folder)
{
    json_auto_t *files = json_object();
    YK_TRY(list_folder(files, folder, strlen(folder)));
    json_auto_t *manifest =
        json_pack("{si sO}", "format_version", YK_CHECKPOINT_VERSION, "xxh128", files);
    YK_TRY(yk_json_write(folder, YK_MANIFEST, manifest));
    return yk_sync_folder(folder);
}

static int check_file(const char *folder, const char *name, const char *wanted)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    yk_digest digest;
    if (!path)
        return YOKE_ENOMEM;
    if (!wanted || !yk_is_inner_path(name) || !yk_is_file(path))
        return yk_fail(YOKE_EINVALID, "%s is missing", yk_printable(name).text);
    YK_TRY(yk_digest_of_file(path, &digest));
    if (strcmp(digest.text, wanted) != 0)
        return yk_fail(YOKE_EINVALID, "%s does not match its checksum", yk_printable(name).text);
    return YOKE_OK;
}

int yk_manifest_check(const char *folder)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_MANIFEST);
    json_auto_t *manifest = NULL;
    if (!path)
        return YOKE_ENOMEM;
    if (!yk_is_file(path))
        return yk_fail(YOKE_EINVALID, "it has no " YK_MANIFEST);
    YK_TRY(yk_json_read(path, &manifest));
    json_int_t version = json_integer_value(json_object_get(manifest, "format_version"));
    json_t *files = json_object_get(manifest, "xxh128"), *checksum;
    if (version > YK_CHECKPOINT_VERSION)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "it has format version %lld, and this release reads up to %d; update yoke",
                       (long long)version, YK_CHECKPOINT_VERSION);
    if (version < 1 || !json_object_get(files, YK_RUN_RECORD))
        return yk_fail(YOKE_EINVALID, YK_MANIFEST " is incomplete");
    const char *name;
    json_object_foreach (files, name, checksum)
        YK_TRY(check_file(folder, name, json_string_value(checksum)));
    return YOKE_OK;
}
