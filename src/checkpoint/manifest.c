#include "checkpoint/manifest.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/printable.h"
#include "checkpoint/log_file.h"
#include "hub/layout.h"
#include "hub/names.h"
#include "hub/weight_file.h"
#include "hub/written.h"
#include "yoke/saving.h"

static int add_file(json_t *files, const char *folder, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    yk_digest digest;
    YK_TRY(path ? yk_digest_of_file(path, &digest) : YOKE_ENOMEM);
    YK_TRY(yk_json_put(files, name, json_string(digest.text)));
    *strrchr(path, '/') = '\0';
    return strchr(name, '/') ? yk_sync_folder(path) : YOKE_OK;
}

/* Leaves out hidden files, those that `files` has already, and those in `skipped`. */
static int add_folder(json_t *files, const char *folder, const json_t *skipped)
{
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_tree(folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (*name != '.' && !strstr(name, "/.") && strcmp(name, YK_MANIFEST) != 0 &&
            !json_object_get(files, name) && !json_object_get(skipped, name))
            YK_TRY(add_file(files, folder, name));
    }
    return YOKE_OK;
}

/* A file's outline is its size, and the order of any tensors. A damaged file keeps its outline
 * or cannot be read, whereas one that save_pretrained() has written anew gets another. */
#define OUTLINED_FILES                                                         \
    "@(?(adapter_)model" YK_SHARD ".safetensors|model.safetensors.index.json|" \
    "@(?(adapter_|generation_|tokenizer_)config|tokenizer).json)"

static int outline_tensors(const char *path, yk_hash *hash)
{
    yk_weight_file file = {.descriptor = -1};
    const int status = yk_weight_file_open(&file, path, YK_SAFETENSORS);
    for (size_t i = 0; !status && i < file.count; i++)
        yk_hash_add_text(hash, file.tensors[i].info.name);
    yk_weight_file_close(&file);
    return status;
}

static int outline_of(const char *path, yk_digest *outline)
{
    struct stat info;
    yk_hash hash;
    if (stat(path, &info) != 0)
        return yk_fail_errno("cannot read %s", path);
    yk_hash_start(&hash);
    yk_hash_add(&hash, &(int64_t){info.st_size}, sizeof(int64_t));
    if (yk_matches("*.safetensors", path))
        YK_TRY(outline_tensors(path, &hash));
    *outline = yk_hash_finish(&hash);
    return YOKE_OK;
}

static int add_outline(json_t *outlines, const char *folder, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    yk_digest outline;
    const int status = path ? outline_of(path, &outline) : YOKE_ENOMEM;
    if (status) /* a script's own file may be anything */
        return status == YOKE_ENOMEM ? status : YOKE_OK;
    return yk_json_put(outlines, name, json_string(outline.text));
}

static int write_list(const char *folder, json_t *files)
{
    json_auto_t *outlines = json_object();
    const char *name;
    json_t *checksum;
    json_object_foreach (files, name, checksum)
        if (yk_matches(OUTLINED_FILES, name))
            YK_TRY(add_outline(outlines, folder, name));
    json_auto_t *manifest = json_pack("{si sO sO}", "format_version", YK_CHECKPOINT_VERSION,
                                      "xxh128", files, "outlines", outlines);
    YK_TRY(yk_json_write(folder, YK_MANIFEST, manifest));
    return yk_sync_folder(folder);
}

int yk_manifest_write(const char *folder)
{
    json_auto_t *files = json_object();
    YK_TRY(add_folder(files, folder, NULL));
    return write_list(folder, files);
}

int yk_manifest_stage(const char *staging, const char *folder)
{
    json_auto_t *files = json_object(), *written = NULL;
    YK_TRY(yk_written_read(folder, &written));
    YK_TRY(add_folder(files, staging, NULL));
    const char *name;
    json_t *checksum;
    void *next;
    json_object_foreach_safe(written, next, name, checksum) /* leaves what the save deletes */
        if (!yk_matches(YK_MODEL_FILES, name)) json_object_del(written, name);
    YK_TRY(add_folder(files, folder, written));
    return write_list(staging, files);
}

int yoke_checkpoint_accept_changes(const char *checkpoint)
{
    YK_AUTO_FREE char *path = yk_path_join(checkpoint, YK_MANIFEST);
    json_auto_t *manifest = NULL, *files = json_object();
    if (!path || !yk_is_file(path))
        return path ? YOKE_OK : YOKE_ENOMEM;
    YK_TRY(yk_json_read(path, &manifest));
    const char *name;
    json_t *checksum;
    json_object_foreach (json_object_get(manifest, "xxh128"), name, checksum)
        if (yk_is_inner_path(name) && yk_folder_has(checkpoint, name))
            YK_TRY(add_file(files, checkpoint, name));
    return write_list(checkpoint, files);
}

static bool is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

/* Writing or renaming a file sets its ctime. So one that is older than the list has not been
 * touched since, and need not be read. */
static int is_own_file(const char *folder, const json_t *files, const char *name,
                       struct timespec listed, bool *is_own)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    struct stat info;
    if (!path)
        return YOKE_ENOMEM;
    *is_own = !strcmp(name, YK_MANIFEST) || !strcmp(name, YK_LOG_FILE) ||
              (json_object_get(files, name) && lstat(path, &info) == 0 && S_ISREG(info.st_mode) &&
               is_before(info.st_ctim, listed));
    return *is_own ? YOKE_OK : yk_is_listed(folder, files, name, is_own);
}

int yk_manifest_own_files(const char *folder, yk_names *own, bool *are_all)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_MANIFEST);
    json_auto_t *manifest = NULL;
    struct stat info;
    *are_all = false;
    if (!path)
        return YOKE_ENOMEM;
    /* A link to a checkpoint, and what it leads to, are the user's. */
    if (lstat(folder, &info) != 0 || !S_ISDIR(info.st_mode) || stat(path, &info) != 0)
        return YOKE_OK;
    int status = yk_json_read(path, &manifest);
    if (status)
        return status == YOKE_ENOMEM ? status : YOKE_OK;
    YK_AUTO_NAMES(names);
    YK_TRY(yk_list_tree(folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        bool is_own;
        YK_TRY(is_own_file(folder, json_object_get(manifest, "xxh128"), names.items[i],
                           info.st_mtim, &is_own));
        if (is_own)
            YK_TRY(yk_names_push(own, yk_format("%s", names.items[i])));
    }
    *are_all = own->count == names.count;
    return YOKE_OK;
}

static int check_changed_file(const char *path, const char *name, const char *listed_outline)
{
    json_auto_t *contents = NULL;
    yk_digest outline;
    int status = listed_outline ? outline_of(path, &outline) : YOKE_EINVALID;
    if (!status && yk_matches("*.json", name))
        status = yk_json_read(path, &contents);
    if (status == YOKE_ENOMEM)
        return status;
    if (status || !strcmp(outline.text, listed_outline))
        return yk_fail(YOKE_EINVALID, "%s does not match its checksum", yk_printable(name).text);
    if (yk_matches("*.safetensors", name))
        yk_log_warning("%s was saved again after the checkpoint, and is loaded as it is now", path);
    return YOKE_OK;
}

static int check_file(const char *folder, const char *name, const char *wanted, const char *outline)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    yk_digest digest;
    if (!path)
        return YOKE_ENOMEM;
    if (!wanted || !yk_is_inner_path(name) || !yk_is_file(path))
        return yk_fail(YOKE_EINVALID, "%s is missing", yk_printable(name).text);
    YK_TRY(yk_digest_of_file(path, &digest));
    return strcmp(digest.text, wanted) != 0 ? check_changed_file(path, name, outline) : YOKE_OK;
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
    const json_t *outlines = json_object_get(manifest, "outlines");
    const char *name;
    json_object_foreach (files, name, checksum)
        YK_TRY(check_file(folder, name, json_string_value(checksum),
                          json_string_value(json_object_get(outlines, name))));
    return YOKE_OK;
}
