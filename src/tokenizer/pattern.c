#include "tokenizer/pattern.h"

#include "tokenizer/oniguruma.h"

int yk_pattern_compile(yk_pattern *pattern, yk_text regex)
{
    yk_bytes translated = {0};
    int status = yk_oniguruma_translate(regex, &translated);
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

static int search(const yk_pattern *pattern, pcre2_match_data *scratch, yk_text text, size_t from,
                  yk_match *match)
{
    if (pattern->regex.code)
        return yk_regex_search(&pattern->regex, scratch, text, from, &match->start, &match->end);
    yk_text wanted = pattern->literal;
    const char *found = memmem(text.data + from, text.size - from, wanted.data, wanted.size);
    match->start = found ? (size_t)(found - text.data) : YK_NO_MATCH;
    match->end = found ? match->start + wanted.size : YK_NO_MATCH;
    return YOKE_OK;
}

int yk_pattern_next(const yk_pattern *pattern, pcre2_match_data *scratch, yk_text text,
                    yk_match *match)
{
    size_t from = match->end;
    bool follows_a_match = match->is_found;
    YK_TRY(search(pattern, scratch, text, from, match));
    /* As in `tokenizers`, an empty text has no match, nor does an empty one touch the last. */
    if (match->end == from && (follows_a_match || !text.size)) {
        match->start = YK_NO_MATCH;
        if (from < text.size) {
            yk_text_next(text, &from);
            YK_TRY(search(pattern, scratch, text, from, match));
        }
    }
    match->is_found = match->start != YK_NO_MATCH;
    if (!match->is_found)
        match->start = match->end = text.size;
    return YOKE_OK;
}
