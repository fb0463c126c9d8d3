#include "options/home.h"

#include <fnmatch.h>
#include <glob.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

#define PATH_OPTIONS                                                                             \
    "@(*_dir|*_file|*_path|config_name|tokenizer_name|generation_config|resume_from_checkpoint|" \
    "dump_order|deepspeed|fsdp_config|accelerator_config)"

static char *expand_path(const char *path)
{
    size_t length = strcspn(path, "/");
    if (*path != '~' || strcspn(path, "*?[\\") < length)
        return yk_format("%s", path);
    YK_AUTO_FREE char *first = yk_format("%.*s", (int)length, path);
    glob_t home;
    if (!first || glob(first, GLOB_TILDE | GLOB_NOCHECK, NULL, &home) != 0) {
        yk_error_set("out of memory");
        return NULL;
    }
    char *expanded = yk_format("%s%s", home.gl_pathv[0], path + length);
    globfree(&home);
    return expanded;
}

static int expand_each(json_t *paths, char **text)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        json_t *item = json_array_get(paths, i);
        if (!json_is_string(item))
            continue;
        YK_AUTO_FREE char *path = expand_path(json_string_value(item));
        if (!path || json_string_set(item, path) != 0)
            return yk_fail(YOKE_ENOMEM, "out of memory");
    }
    return yk_json_print(paths, text);
}

char *yk_expand_home(const char *option, const char *value)
{
    if (!strchr(value, '~') || fnmatch(PATH_OPTIONS, option, FNM_EXTMATCH) != 0)
        return yk_format("%s", value);
    json_auto_t *paths = NULL;
    if (*value == '[' && yk_json_try(value, strlen(value), 0, &paths, NULL))
        return NULL;
    char *text = NULL;
    if (!paths)
        return expand_path(value);
    return expand_each(paths, &text) ? NULL : text;
}
