#include "data/files/split_names.h"

#include <string.h>

#include "base/name_list.h"

yk_split yk_split_named(yk_text name)
{
    yk_listed_name word;
    snprintf(word.text, sizeof word.text, "%.*s", (int)name.size, name.data);
    if (yk_name_is_among(word.text, "train|training"))
        return YK_TRAINING_SPLIT;
    bool is_held_out =
        yk_name_is_among(word.text, "test|testing|validation|valid|val|dev|evaluation|eval");
    return is_held_out ? YK_HELD_OUT_SPLIT : YK_NO_SPLIT;
}

/* The keys are the files' real paths. */
static int list_files(const char *value, json_t *files)
{
    yk_paths paths = {0};
    int status = yk_paths_find(value, &paths);
    for (size_t i = 0; !status && i < paths.count; i++) {
        YK_AUTO_FREE char *real = realpath(paths.items[i], NULL);
        if (real)
            status = yk_json_put_bytes(files, real, json_true());
    }
    yk_paths_release(&paths);
    return status;
}

/* Naming exactly the training files for evaluation is allowed, since that cannot be an accident. */
int yk_check_apart(const yk_paths *train, const char *option, const char *value)
{
    if (!value || train->count < 2)
        return YOKE_OK;
    json_auto_t *others = json_object();
    YK_TRY(list_files(value, others));
    const char *shared = NULL;
    size_t count = 0;
    for (size_t i = 0; i < train->count; i++) {
        YK_AUTO_FREE char *real = realpath(train->items[i], NULL);
        if (real && json_object_get(others, real) && count++ == 0)
            shared = train->items[i];
    }
    if (count == 0 || count == train->count)
        return YOKE_OK;
    return yk_fail(
        YOKE_EINVALID,
        "--train_file takes in %s, which is also the --%s, so the model would be scored on "
        "rows that it has learnt; name the training files alone",
        shared, option);
}

/* Whether a folder or the file in the path is named as "test", "test.csv" or "test-00001.json". */
static bool is_named_as_split(const char *path, yk_split split)
{
    for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
        if (yk_split_named((yk_text){path, strcspn(path, "/.-_")}) == split)
            return true;
        path += strcspn(path, "/");
    }
    return false;
}

int yk_check_one_split(const yk_items *items)
{
    const char *train = NULL, *other = NULL;
    if (items->origins.names != 1 || items->are_classes)
        return YOKE_OK;
    for (size_t i = 0; i < items->files.count; i++) {
        const char *path = items->files.items[i];
        const char *inner = path + YK_MIN(items->origins.roots.items[0], strlen(path));
        if (is_named_as_split(inner, YK_HELD_OUT_SPLIT))
            other = path;
        else if (is_named_as_split(inner, YK_TRAINING_SPLIT))
            train = path;
    }
    if (!train || !other)
        return YOKE_OK;
    return yk_fail(
        YOKE_EINVALID,
        "--train_file holds both %s and %s, which look like splits of one data set; name "
        "the files to train on, after unpacking any archive",
        train, other);
}
