/* What a SentencePiece model file holds. Most classes of `transformers` turn it into the stages of
 * tokenizer.json, as sentencepiece_spec.c does. Two run SentencePiece itself: see segmenter.h. */
#ifndef YK_TOKENIZER_SENTENCEPIECE_H
#define YK_TOKENIZER_SENTENCEPIECE_H

#include "tokenizer/text.h"

/* The numbers of both are those of the file. */
typedef enum { YK_UNIGRAM_MODEL = 1, YK_BPE_MODEL } yk_sentencepiece_algorithm;
typedef enum {
    YK_NO_PIECE,
    YK_NORMAL_PIECE,
    YK_UNKNOWN_PIECE,
    YK_CONTROL_PIECE,
    YK_USER_DEFINED_PIECE,
    YK_UNUSED_PIECE,
    YK_BYTE_PIECE,
} yk_piece_type;

typedef struct {
    yk_text text; /* valid UTF-8, and not empty */
    float score;
    yk_piece_type type;
} yk_scored_piece;

/* A token that the trainer gave a role. Its id is negative if there is none. */
typedef struct {
    int32_t id;
    yk_text text;
} yk_role_piece;

typedef struct {
    YK_LIST(yk_scored_piece) pieces; /* by id */
    yk_sentencepiece_algorithm algorithm;
    yk_role_piece unk, bos, eos;
    yk_text unk_surface; /* what decoding writes for the unknown piece */
    yk_text charsmap;
    bool byte_fallback, add_dummy_prefix, remove_extra_whitespaces, escape_whitespaces;
    bool treat_whitespace_as_suffix, has_denormalizer;
} yk_sentencepiece;

/* The texts borrow from `file`. Release `model->pieces.items` with free(), even on failure. */
int yk_sentencepiece_parse(yk_sentencepiece *model, yk_text file);

#endif
