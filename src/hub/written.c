#include "hub/written.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"

enum { LIST_VERSION = 1 };

int yk_written_read(const char *folder, json_t **files)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_WRITTEN_LIST);
    json_auto_t *list = NULL;
    if (!path || (yk_is_file(path) && yk_json_read(path, &list) == YOKE_ENOMEM))
        return YOKE_ENOMEM;
    if (json_integer_value(json_object_get(list, "format_version")) > LIST_VERSION)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is from a later release; update yoke, or choose another folder", path);
    json_t *checksums = json_object_get(list, "xxh128");
    *files = json_is_object(checksums) ? json_incref(checksums) : json_object();
    return *files ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yk_written_write(const char *folder, json_t *files)
{
    json_auto_t *list = json_pack("{si sO}", "format_version", LIST_VERSION, "xxh128", files);
    return yk_json_write(folder, YK_WRITTEN_LIST, list);
}

int yk_is_listed(const char *folder, const json_t *files, const char *name, bool *is_listed)
{
    const char *wanted = json_string_value(json_object_get(files, name));
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    struct stat info;
    yk_digest digest;
    *is_listed = false;
    if (!path)
        return YOKE_ENOMEM;
    if (!wanted || lstat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return YOKE_OK;
    YK_TRY(yk_digest_of_file(path, &digest));
    *is_listed = strcmp(digest.text, wanted) == 0;
    return YOKE_OK;
}

bool yk_has_unlisted_run(const char *folder, const json_t *files)
{
    return yk_folder_has(folder, "yoke_run.json") && !json_object_get(files, "yoke_run.json");
}
