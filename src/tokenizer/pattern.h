/* The "pattern" of a stage in tokenizer.json: a string, or a regular expression. */
#ifndef YK_TOKENIZER_PATTERN_H
#define YK_TOKENIZER_PATTERN_H

#include "tokenizer/regex.h"

/* Release it with pcre2_code_free(pattern.regex.code). */
typedef struct {
    yk_regex regex;
    yk_text literal; /* if there is no regex; borrowed */
} yk_pattern;

/* `spec` is {"String": ...} or {"Regex": ...}. */
int yk_pattern_load(yk_pattern *pattern, const json_t *spec);

/* From Oniguruma's syntax, which `tokenizers` uses. */
int yk_pattern_compile(yk_pattern *pattern, yk_text regex);

/* A match may be empty. If none is found, both ends are the text's size. */
typedef struct {
    size_t start, end;
    bool is_found;
} yk_match;

/* Replaces `match` with the one after it. All zeros gives the first. */
int yk_pattern_next(const yk_pattern *pattern, pcre2_match_data *scratch, yk_text text,
                    yk_match *match);

#endif
