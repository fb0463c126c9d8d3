/* Classes of characters. */
#ifndef YK_BASE_UNICODE_H
#define YK_BASE_UNICODE_H

#include <stdbool.h>
#include <utf8proc.h>

/* As Python's str.isspace(). */
static inline bool yk_is_python_space(int32_t code)
{
    const utf8proc_property_t *is = utf8proc_get_property(code);
    return is->category == UTF8PROC_CATEGORY_ZS || is->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           is->bidi_class == UTF8PROC_BIDI_CLASS_B || is->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

#endif
