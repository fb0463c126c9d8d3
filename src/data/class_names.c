#include "data/class_names.h"

#include <string.h>
#include <utf8proc.h>

#include "base/printable.h"
#include "data/files/cells.h"

int yk_class_name(yk_text text, json_t **name)
{
    YK_AUTO_FREE utf8proc_uint8_t *composed = NULL;
    text = yk_trim(text);
    /* NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags */
    utf8proc_ssize_t size = utf8proc_map((const uint8_t *)text.data, (utf8proc_ssize_t)text.size,
                                         &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    /* NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange) */
    if (size == UTF8PROC_ERROR_INVALIDUTF8 || memchr(text.data, '\0', text.size))
        return yk_fail(YOKE_EINVALID, "a class's name must be UTF-8 text, with no NUL");
    *name = size < 0 ? NULL : json_stringn((const char *)composed, (size_t)size);
    return *name ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yk_index_classes(const json_t *names, json_t **classes)
{
    *classes = json_object();
    if (!*classes)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    /* Backwards, so that the first of two like names stays. */
    for (size_t i = json_array_size(names); i-- > 0;) {
        const char *given = json_string_value(json_array_get(names, i));
        json_auto_t *name = NULL;
        YK_TRY(yk_class_name((yk_text){given, strlen(given)}, &name));
        YK_TRY(yk_json_put(*classes, json_string_value(name), json_integer((json_int_t)i)));
    }
    return YOKE_OK;
}

int32_t yk_find_class(const json_t *names, const char *name)
{
    for (size_t i = 0; name && i < json_array_size(names); i++)
        if (!strcmp(json_string_value(json_array_get(names, i)), name))
            return (int32_t)i;
    return -1;
}

int yk_class_of_option(const json_t *names, const char *option, const char *value, int32_t *class)
{
    json_auto_t *classes = NULL, *name = NULL;
    YK_TRY(yk_index_classes(names, &classes));
    YK_TRY(yk_class_name((yk_text){value, strlen(value)}, &name));
    YK_AUTO_FREE char *numbered = yk_format("LABEL_%s", json_string_value(name));
    if (!numbered)
        return YOKE_ENOMEM;
    const json_t *found = json_object_get(classes, json_string_value(name));
    found = found ? found : json_object_get(classes, numbered);
    if (found) {
        *class = (int32_t)json_integer_value(found);
        return YOKE_OK;
    }
    YK_AUTO_FREE char *all = yk_json_text(names, 0);
    return yk_fail(YOKE_EINVALID, "--%s: \"%s\" is not a class; they are %s", option,
                   yk_printable(value).text, yk_printable(all ? all : "").text);
}
