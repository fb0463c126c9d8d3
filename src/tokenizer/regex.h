/* PCRE2, and character classes that match those of the `tokenizers` library. */
#ifndef YK_TOKENIZER_REGEX_H
#define YK_TOKENIZER_REGEX_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "tokenizer/text.h"

/* Each macro goes between a class's brackets. `tokenizers` knows Unicode 16 and PCRE2 before 10.45
 * knows less, so what versions 15 and 16 added is listed. PCRE2's own \s would take U+180E too. */
#define YK_REGEX_SPACE \
    "\\t-\\r "         \
    "\\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}\\x{3000}"

#define YK_REGEX_LETTER                                                                            \
    "\\p{L}\\x{1C89}\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}"          \
    "\\x{10D4A}-\\x{10D65}\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}\\x{11240}"          \
    "\\x{11380}-\\x{11389}\\x{1138B}\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}\\x{113D3}" \
    "\\x{11BC0}-\\x{11BE0}\\x{11F02}\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}\\x{1342F}"          \
    "\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}\\x{16100}-\\x{1611D}\\x{16D40}-\\x{16D6C}"         \
    "\\x{18CFF}\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{"      \
    "1E4EB}"                                                                                       \
    "\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"

#define YK_REGEX_DIGIT                                                                            \
    "\\p{Nd}\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}" \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1E4F0}-\\x{1E4F9}"        \
    "\\x{1E5F1}-\\x{1E5FA}"

#define YK_REGEX_NUMBER "\\p{Nl}\\p{No}\\x{1D2C0}-\\x{1D2D3}" YK_REGEX_DIGIT

#define YK_REGEX_MARK                                                                              \
    "\\p{M}\\x{897}\\x{CF3}\\x{ECE}\\x{10D69}-\\x{10D6D}\\x{10EFC}-\\x{10EFF}\\x{11241}"           \
    "\\x{113B8}-\\x{113C0}\\x{113C2}\\x{113C5}\\x{113C7}-\\x{113CA}\\x{113CC}-\\x{113D0}\\x{"      \
    "113D2}"                                                                                       \
    "\\x{113E1}\\x{113E2}\\x{11F00}\\x{11F01}\\x{11F03}\\x{11F34}-\\x{11F3A}\\x{11F3E}-\\x{11F42}" \
    "\\x{11F5A}\\x{13440}\\x{13447}-\\x{13455}\\x{1611E}-\\x{1612F}\\x{1E08F}\\x{1E4EC}-\\x{"      \
    "1E4EF}"                                                                                       \
    "\\x{1E5EE}\\x{1E5EF}"

/* Oniguruma's \w, which also has the letters in circles and squares; and Unicode's. */
#define YK_REGEX_WORD_BUT_JOINERS                \
    YK_REGEX_LETTER YK_REGEX_DIGIT YK_REGEX_MARK \
        "\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}"      \
        "\\x{1F130}-\\x{1F149}\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}"
#define YK_REGEX_WORD YK_REGEX_WORD_BUT_JOINERS "\\x{200C}\\x{200D}"

/* Release it with pcre2_code_free(regex.code). */
typedef struct {
    pcre2_code *code;
    bool native; /* false where the system forbids JIT compiling */
} yk_regex;

typedef enum { YK_REGEX_ANCHORED, YK_REGEX_SEARCHES } yk_regex_use;

int yk_regex_compile(yk_regex *regex, const char *pattern, yk_regex_use use);

/* The first match from `from` on, which may be empty. Both ends are YK_NO_MATCH if there is none.
 */
#define YK_NO_MATCH SIZE_MAX
int yk_regex_search(const yk_regex *regex, pcre2_match_data *scratch, yk_text text, size_t from,
                    size_t *start, size_t *end);

/* Sets `*end` to the end of the match that starts exactly at `at`, or to `at` if there is none. */
int yk_regex_match(const yk_regex *regex, pcre2_match_data *scratch, yk_text text, size_t at,
                   size_t *end);

#endif
