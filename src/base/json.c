#include "base/json.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"

int yk_json_try(const char *text, size_t size, size_t flags, json_t **value, json_error_t *error)
{
    json_error_t unwanted;
    error = error ? error : &unwanted;
    errno = 0;
    *value = json_loadb(text, size, flags, error);
    /* Jansson reports a failed allocation as bad syntax, or with no words at all. */
    return !*value && (errno == ENOMEM || !*error->text) ? yk_fail(YOKE_ENOMEM, "out of memory")
                                                         : YOKE_OK;
}

/* Copies `text`, adding ".0" to each integer that has too many digits for Jansson. */
static int widen_long_integers(const char *text, size_t size, yk_bytes *out)
{
    bool in_string = false;
    for (size_t at = 0, length; at < size; at += length) {
        size_t number = in_string ? 0 : strspn(text + at, "0123456789+-.eE");
        length = number ? number : in_string && text[at] == '\\' ? 2 : 1;
        in_string ^= text[at] == '"';
        YK_TRY(yk_list_append(out, text + at, length));
        if (number > 18 && strspn(text + at, "0123456789-") == number)
            YK_TRY(yk_list_append(out, ".0", 2));
    }
    return YOKE_OK;
}

int yk_json_read(const char *path, json_t **object)
{
    YK_AUTO_FREE char *content = NULL;
    size_t size = 0;
    *object = NULL;
    YK_TRY(yk_read_file(path, &content, &size));
    size_t mark = strncmp(content, "\xEF\xBB\xBF", 3) ? 0 : 3;

    json_error_t error;
    json_auto_t *value = NULL;
    YK_TRY(yk_json_try(content + mark, size - mark, JSON_ALLOW_NUL, &value, &error));
    if (!value && json_error_code(&error) == json_error_numeric_overflow) {
        yk_bytes widened = {0};
        int status = widen_long_integers(content + mark, size - mark, &widened);
        if (!status)
            status = yk_json_try(widened.items, widened.count, JSON_ALLOW_NUL, &value, &error);
        free(widened.items);
        YK_TRY(status);
    }
    if (!value)
        return yk_fail(YOKE_EINVALID, "%s, line %d: not valid JSON: %s", path, error.line,
                       error.text);
    if (!json_is_object(value))
        return yk_fail(YOKE_EINVALID, "%s: expected a JSON object", path);
    *object = json_incref(value);
    return YOKE_OK;
}

int yk_json_write(const char *folder, const char *name, const json_t *value)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    if (!path || !value)
        return yk_fail(YOKE_ENOMEM, "out of memory while writing %s", name);
    yk_atomic_file file;
    YK_TRY(yk_atomic_open(&file, path));
    if (json_dumpf(value, file.stream, JSON_INDENT(2) | JSON_SORT_KEYS) != 0)
        return yk_atomic_finish(&file, yk_fail_errno("cannot write %s", path));
    return yk_atomic_finish(&file, yk_atomic_write(&file, "\n", 1));
}

json_t *yk_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

int yk_json_put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) ? yk_fail(YOKE_ENOMEM, "out of memory")
                                                   : YOKE_OK;
}

int yk_json_push(json_t *array, json_t *value)
{
    return json_array_append_new(array, value) ? yk_fail(YOKE_ENOMEM, "out of memory") : YOKE_OK;
}

int yk_json_put_bytes(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new_nocheck(object, key, value) ? yk_fail(YOKE_ENOMEM, "out of memory")
                                                           : YOKE_OK;
}

int yk_json_parse_object(const char *text, const char *what, json_t **object)
{
    json_error_t problem;
    json_auto_t *value = NULL;
    YK_TRY(yk_json_try(text, text ? strlen(text) : 0, 0, &value, &problem));
    if (!json_is_object(value))
        return yk_fail(YOKE_EINVALID, "%s must be a JSON object%s%s", what, value ? "" : ": ",
                       value ? "" : problem.text);
    *object = json_incref(value);
    return YOKE_OK;
}

json_t *yk_json_copy(json_t *value)
{
    json_auto_t *copy = json_is_array(value) ? json_array() : json_object();
    int failed =
        json_is_array(value) ? json_array_extend(copy, value) : json_object_update(copy, value);
    return failed ? NULL : json_incref(copy);
}

char *yk_json_text(const json_t *value, size_t flags)
{
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = size ? yk_alloc(size + 1, 1) : NULL;
    if (text && json_dumpb(value, text, size, flags) == size)
        return text;
    free(text);
    return NULL;
}

int yk_json_print(const json_t *value, char **text)
{
    *text = yk_json_text(value, 0);
    return *text ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}
