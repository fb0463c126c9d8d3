#include "tokenizer/vocabulary.h"

int32_t yk_token_id(const json_t *value)
{
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    return id >= 0 && id <= YK_MAX_TOKEN_ID ? (int32_t)id : -1;
}

static yk_token *probe(const yk_vocabulary *vocabulary, yk_text text)
{
    size_t mask = vocabulary->capacity - 1, at = yk_text_hash(text) & mask;
    while (vocabulary->slots[at].text.data && !yk_text_equal(vocabulary->slots[at].text, text))
        at = (at + 1) & mask;
    return &vocabulary->slots[at];
}

static int index_by_id(yk_vocabulary *vocabulary)
{
    if (!(vocabulary->by_id = yk_alloc(vocabulary->id_limit, sizeof *vocabulary->by_id)))
        return YOKE_ENOMEM;
    for (size_t i = 0; i < vocabulary->capacity; i++)
        if (vocabulary->slots[i].text.data)
            vocabulary->by_id[vocabulary->slots[i].id] = vocabulary->slots[i].text;
    return YOKE_OK;
}

static int make_slots(yk_vocabulary *vocabulary)
{
    for (vocabulary->capacity = 2; vocabulary->capacity < 2 * vocabulary->count;)
        vocabulary->capacity *= 2;
    vocabulary->slots = yk_alloc(vocabulary->capacity, sizeof *vocabulary->slots);
    return vocabulary->slots ? YOKE_OK : YOKE_ENOMEM;
}

int yk_vocabulary_load_scored(yk_vocabulary *vocabulary, const json_t *entries)
{
    vocabulary->count = json_array_size(entries);
    if (!vocabulary->count || vocabulary->count > YK_MAX_TOKEN_ID)
        return yk_fail(YOKE_EINVALID, "the vocabulary must be a list of tokens with their scores");
    vocabulary->id_limit = (int32_t)vocabulary->count;
    YK_TRY(make_slots(vocabulary));
    if (!(vocabulary->by_id = yk_alloc(vocabulary->count, sizeof *vocabulary->by_id)))
        return YOKE_ENOMEM;
    for (int32_t id = 0; id < vocabulary->id_limit; id++) {
        const json_t *entry = json_array_get(entries, id);
        if (!json_is_string(json_array_get(entry, 0)) || !json_is_number(json_array_get(entry, 1)))
            return yk_fail(YOKE_EINVALID, "entry %d of the vocabulary must be a token and a score",
                           id);
        yk_text text = vocabulary->by_id[id] = yk_text_of_json(json_array_get(entry, 0));
        *probe(vocabulary, text) = (yk_token){text, id};
    }
    return YOKE_OK;
}

int yk_vocabulary_load(yk_vocabulary *vocabulary, json_t *ids)
{
    if (!(vocabulary->count = json_object_size(ids)))
        return yk_fail(YOKE_EINVALID, "the vocabulary must be an object of tokens and their ids");
    YK_TRY(make_slots(vocabulary));

    const char *key;
    json_t *value;
    json_object_foreach (ids, key, value) {
        yk_token token = {{key, strlen(key)}, yk_token_id(value)};
        if (token.id < 0)
            return yk_fail(YOKE_EINVALID, "the id of \"%.*s\" must be an integer from 0 to %d",
                           YK_QUOTE(token.text), YK_MAX_TOKEN_ID);
        *probe(vocabulary, token.text) = token;
        vocabulary->id_limit = YK_MAX(vocabulary->id_limit, token.id + 1);
    }
    return index_by_id(vocabulary);
}

void yk_vocabulary_release(yk_vocabulary *vocabulary)
{
    free(vocabulary->slots);
    free(vocabulary->by_id);
}

int32_t yk_vocabulary_find(const yk_vocabulary *vocabulary, yk_text text)
{
    const yk_token *token = probe(vocabulary, text);
    return token->text.data ? token->id : -1;
}

int32_t yk_vocabulary_find_byte(const yk_vocabulary *vocabulary, uint8_t byte)
{
    static const char digits[] = "0123456789ABCDEF";
    const char name[] = {'<', '0', 'x', digits[byte >> 4], digits[byte & 15], '>'};
    return yk_vocabulary_find(vocabulary, (yk_text){name, sizeof name});
}

int yk_vocabulary_need_unknown(const yk_vocabulary *vocabulary, yk_text unknown, int32_t *id)
{
    if ((*id = yk_vocabulary_find(vocabulary, unknown)) >= 0)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "the text needs the unk_token \"%.*s\", which the vocabulary lacks",
                   YK_QUOTE(unknown));
}

yk_text yk_vocabulary_text(const yk_vocabulary *vocabulary, int32_t id)
{
    return id >= 0 && id < vocabulary->id_limit ? vocabulary->by_id[id] : (yk_text){0};
}
