/* SentencePiece's table of replacements: a double-array trie of what to replace, then the texts. */
#ifndef YK_TOKENIZER_CHARSMAP_H
#define YK_TOKENIZER_CHARSMAP_H

#include "tokenizer/text.h"

/* All zeros is an empty table. Release it with free(map.units). */
typedef struct {
    uint32_t *units;
    size_t unit_count;
    yk_text replacements; /* each ends with a NUL; they lie behind the units */
} yk_charsmap;

/* Copies `bytes`. */
int yk_charsmap_load(yk_charsmap *map, yk_text bytes);

typedef enum { YK_SHORTEST_PREFIX, YK_LONGEST_PREFIX } yk_prefix_choice;

/* What replaces a prefix of `key`, and that prefix's `*length`. Its data is NULL if none does. */
yk_text yk_charsmap_find(const yk_charsmap *map, yk_text key, yk_prefix_choice choice,
                         size_t *length);

#endif
