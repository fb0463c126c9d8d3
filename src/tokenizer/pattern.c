#include "tokenizer/pattern.h"

static const struct {
    const char *escape, *members;
    bool negated;
} classes[] = {
    {"\\s", YK_REGEX_SPACE, false},     {"\\S", YK_REGEX_SPACE, true},
    {"\\p{L}", YK_REGEX_LETTER, false}, {"\\p{N}", YK_REGEX_NUMBER, false},
    {"\\p{M}", YK_REGEX_MARK, false},   {"\\d", YK_REGEX_DIGIT, false},
    {"\\w", YK_REGEX_WORD, false},
};

static int append(yk_bytes *out, const char *text)
{
    return yk_list_append(out, text, strlen(text));
}

static int translate_escape(const char *at, bool in_class, yk_bytes *out, size_t *length)
{
    for (size_t i = 0; i < YK_COUNT(classes); i++) {
        *length = strlen(classes[i].escape);
        if (strncmp(at, classes[i].escape, *length) != 0 || (in_class && classes[i].negated))
            continue;
        YK_TRY(append(out, in_class ? "" : classes[i].negated ? "[^" : "["));
        YK_TRY(append(out, classes[i].members));
        return append(out, in_class ? "" : "]");
    }
    *length = at[1] ? 2 : 1;
    return yk_list_append(out, at, *length);
}

/* Spells out the classes whose members depend on the version of Unicode. */
static int translate(yk_text regex, yk_bytes *out)
{
    bool in_class = false;
    YK_TRY(append(out, "(*UCP)(?m)"));
    for (size_t at = 0, length; at < regex.size; at += length) {
        const char *rest = regex.data + at;
        if (*rest == '\\') {
            YK_TRY(translate_escape(rest, in_class, out, &length));
            continue;
        }
        if (!*rest || (in_class && (!strncmp(rest, "&&", 2) || (*rest == '[' && rest[1] != ':'))))
            return yk_fail(YOKE_EUNSUPPORTED,
                           "a NUL or a nested class in the pattern \"%.*s\" is not supported",
                           YK_QUOTE(regex));
        const char *named_end = in_class && *rest == '[' ? strstr(rest, ":]") : NULL;
        length = named_end ? (size_t)(named_end - rest) + 2 : 1;
        in_class = *rest == '[' || (in_class && *rest != ']');
        YK_TRY(yk_list_append(out, rest, length));
    }
    return yk_list_push(out, '\0');
}

int yk_pattern_compile(yk_pattern *pattern, yk_text regex)
{
    yk_bytes translated = {0};
    int status = translate(regex, &translated);
    if (!status)
        status = yk_regex_compile(&pattern->regex, translated.items, YK_REGEX_SEARCHES);
    free(translated.items);
    return status;
}

int yk_pattern_load(yk_pattern *pattern, const json_t *spec)
{
    if (json_is_string(json_object_get(spec, "Regex")))
        return yk_pattern_compile(pattern, yk_text_of_json(json_object_get(spec, "Regex")));
    if (!json_is_string(json_object_get(spec, "String")))
        return yk_fail(YOKE_EINVALID, "\"pattern\" must hold a \"String\" or a \"Regex\"");
    pattern->literal = yk_text_of_json(json_object_get(spec, "String"));
    return YOKE_OK;
}

int yk_pattern_find(const yk_pattern *pattern, pcre2_match_data *scratch, yk_text text, size_t from,
                    size_t *start, size_t *end)
{
    if (pattern->regex.code)
        return yk_regex_search(&pattern->regex, scratch, text, from, start, end);
    yk_text wanted = pattern->literal;
    const char *found =
        wanted.size ? memmem(text.data + from, text.size - from, wanted.data, wanted.size) : NULL;
    *start = found ? (size_t)(found - text.data) : text.size;
    *end = found ? *start + wanted.size : text.size;
    return YOKE_OK;
}
