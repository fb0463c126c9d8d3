/* Rewrites a regular expression from Oniguruma's Ruby syntax, which `tokenizers` uses, into
 * PCRE2's. What has no exact equivalent is refused. */
#ifndef YK_TOKENIZER_ONIGURUMA_H
#define YK_TOKENIZER_ONIGURUMA_H

#include "tokenizer/text.h"

/* Appends the pattern for PCRE2, and a NUL. */
int yk_oniguruma_translate(yk_text pattern, yk_bytes *out);

/* The rest is shared by oniguruma.c and oniguruma_sets.c. */

/* Like the tape, it keeps its first error, after which the pattern seems to have ended. */
typedef struct {
    yk_text pattern;
    size_t at;
    yk_bytes *out;
    int depth, status;
    bool ignores_case, dot_takes_newline, is_extended; /* the options i, m and x */
} yk_translator;

/* The next byte, or -1 at the end. */
int yk_translator_peek(const yk_translator *t);

/* Moves past `text` if that comes next. */
bool yk_translator_accept(yk_translator *t, const char *text);

void yk_translator_emit(yk_translator *t, const char *text);

/* Puts `text` before what has been emitted from `start` on. */
void yk_translator_insert(yk_translator *t, size_t start, const char *text);

/* Fails, since `what` is not supported where the translator stands. */
void yk_translator_refuse(yk_translator *t, const char *what);

/* Enters a group or a class, unless they nest too deeply. The caller lowers `depth` again. */
void yk_translator_descend(yk_translator *t);

/* Translates what matches one character: a literal, an escape such as \d, or a class. */
void yk_translate_character(yk_translator *t);

/* \b, or \B. */
void yk_emit_word_boundary(yk_translator *t, bool is_negated);

#endif
