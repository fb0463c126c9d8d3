/* Text to pieces and back, exactly as the SentencePiece library does it. The stages of a converted
 * tokenizer.json differ from it in white space, in unknown characters and in ties between cuts. */
#ifndef YK_TOKENIZER_SEGMENTER_H
#define YK_TOKENIZER_SEGMENTER_H

#include "tokenizer/charsmap.h"
#include "tokenizer/merges.h"
#include "tokenizer/sentencepiece.h"
#include "tokenizer/trie.h"

typedef struct {
    yk_sentencepiece file;
    yk_charsmap charsmap;
    yk_trie pieces, user_defined; /* to ids: all pieces, and those that are never cut or changed */
    yk_merges merges;             /* only of a BPE model */
    int32_t unknown;
    float lowest_score;
    size_t longest_piece; /* in bytes */
} yk_segmenter;

/* Fills a zeroed segmenter, which borrows from `file`. Release it even on failure. */
int yk_segmenter_load(yk_segmenter *self, yk_text file);
void yk_segmenter_release(yk_segmenter *self);

/* Replaces the contents of `out`. */
int yk_segmenter_normalize(const yk_segmenter *self, yk_piece from, yk_rewrite *out);

/* Cuts normalized text into pieces. A run of unknown characters is one piece. `out` is empty. */
int yk_segmenter_cut(const yk_segmenter *self, yk_text text, yk_word_tokens *out);

/* Appends the text of the pieces from `first` up to `end`. */
int yk_segmenter_decode(const yk_segmenter *self, const yk_token_texts *pieces, size_t first,
                        size_t end, yk_bytes *out);

/* Turns each visible space from byte `start` on into a plain one. */
void yk_restore_spaces(yk_bytes *text, size_t start);

#endif
