/* Finds the tokens that a text starts with, a byte at a time. */
#ifndef YK_TOKENIZER_TRIE_H
#define YK_TOKENIZER_TRIE_H

#include "tokenizer/map.h"
#include "tokenizer/text.h"

/* All zeros is an empty trie, whose root is node 0. */
typedef struct {
    bool starts[256]; /* the bytes that a token starts with */
    yk_map edges;     /* node and byte to node */
    yk_ids values;    /* node to the value of the token that ends there, or -1 */
} yk_trie;

/* Replaces the value of an earlier token with this text. */
int yk_trie_insert(yk_trie *trie, yk_text text, int32_t value);
void yk_trie_release(yk_trie *trie);

/* The next node, or -1. */
static inline int32_t yk_trie_step(const yk_trie *trie, int32_t node, char byte)
{
    return yk_map_get(&trie->edges, node, (uint8_t)byte);
}

/* The value of the token with this text, or -1. */
int32_t yk_trie_find(const yk_trie *trie, yk_text text);

/* The value of the longest token that starts at `at`, or -1. Sets `*end` if there is one. */
int32_t yk_trie_longest(const yk_trie *trie, yk_text text, size_t at, size_t *end);

#endif
