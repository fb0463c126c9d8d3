/* A model's tokens, by text and by id. */
#ifndef YK_TOKENIZER_VOCABULARY_H
#define YK_TOKENIZER_VOCABULARY_H

#include "tokenizer/text.h"

/* Bounds the tables that are indexed by id. */
enum { YK_MAX_TOKEN_ID = (1 << 24) - 1 };

typedef struct {
    yk_text text;
    int32_t id;
} yk_token;

typedef struct {
    yk_token *slots; /* a hash table; an empty slot's text is NULL */
    yk_text *by_id;
    size_t count, capacity;
    int32_t id_limit;
} yk_vocabulary;

/* Reads {"token": id, ...}, whose keys it borrows. */
int yk_vocabulary_load(yk_vocabulary *vocabulary, json_t *ids);

/* Reads [["token", score], ...], whose tokens it borrows. */
int yk_vocabulary_load_scored(yk_vocabulary *vocabulary, const json_t *entries);
void yk_vocabulary_release(yk_vocabulary *vocabulary);

/* The id, or -1. */
int32_t yk_vocabulary_find(const yk_vocabulary *vocabulary, yk_text text);

/* The id of a byte's token, such as <0x0A>, or -1. */
int32_t yk_vocabulary_find_byte(const yk_vocabulary *vocabulary, uint8_t byte);

/* The id of the model's unknown token, or an error that says it is missing. */
int yk_vocabulary_need_unknown(const yk_vocabulary *vocabulary, yk_text unknown, int32_t *id);

/* The token's text, whose data is NULL if there is no such id. */
yk_text yk_vocabulary_text(const yk_vocabulary *vocabulary, int32_t id);

/* The id that a JSON value holds, or -1 if it is none. */
int32_t yk_token_id(const json_t *value);

#endif
