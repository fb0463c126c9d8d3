/* A text or a pair as a model takes it: cut to a length, and with special tokens around it. */
#include "tokenizer/languages.h"
#include "tokenizer/pipeline.h"

static bool trims(yk_text text, size_t at, bool is_added)
{
    return is_added ? yk_is_space(yk_text_next(text, &at)) : text.data[at] == ' ';
}

/* Byte-level tokens include the space before them, which their offsets may leave out. */
static void trim_offsets(const yoke_tokenizer *tokenizer, yk_text text, yoke_token *token)
{
    bool is_added = yk_added_tokens_find(&tokenizer->added, token->id);
    while (token->start < token->end && trims(text, token->start, is_added))
        yk_text_next(text, &token->start);
    while (token->start < token->end && trims(text, yk_text_back(text, token->end), is_added))
        token->end = yk_text_back(text, token->end);
}

static int encode_side(yk_encoder *encoder, const yoke_encode_request *request, int side,
                       yk_offsets offsets)
{
    const yoke_text *texts = side ? request->second : request->first;
    size_t words = side ? request->second_words : request->first_words;
    yk_tokens *tokens = &encoder->sides[side];
    tokens->count = 0;
    for (size_t i = 0; texts && i < (request->is_split_into_words ? words : 1); i++) {
        size_t first = tokens->count;
        YK_TRY(yk_encoder_run_tokens(encoder, texts[i], offsets != YK_NO_OFFSETS, tokens));
        for (yoke_token *token = tokens->items + first; first < tokens->count; first++, token++) {
            token->sequence = token->type = side;
            if (request->is_split_into_words)
                token->word = (int32_t)i;
            if (offsets == YK_TRIMMED_OFFSETS && encoder->tokenizer->trims_offsets)
                trim_offsets(encoder->tokenizer, texts[i], token);
        }
    }
    return YOKE_OK;
}

/* The shorter side keeps all it has, up to half of the room. If both are cut, an odd token goes to
 * the longer one, or with `favours_first` to the first. */
static void share_room(size_t counts[2], size_t room, bool favours_first)
{
    if (counts[0] + counts[1] <= room)
        return;
    const bool cuts_both = YK_MIN(counts[0], counts[1]) > room / 2;
    const int longer = counts[1] >= counts[0] && !(favours_first && cuts_both);
    counts[!longer] = YK_MIN(counts[!longer], room / 2);
    counts[longer] = room - counts[!longer];
}

static int append_side(const yk_encoder *encoder, int side, size_t count, int32_t type,
                       yk_tokens *out)
{
    const yk_tokens *tokens = &encoder->sides[side];
    size_t first = encoder->tokenizer->truncates_left ? tokens->count - count : 0;
    for (size_t i = first; i < first + count; i++) {
        YK_TRY(yk_list_push(out, tokens->items[i]));
        out->items[out->count - 1].type = type;
    }
    return YOKE_OK;
}

int yk_encoder_run_request(yk_encoder *encoder, const yoke_encode_request *request,
                           yk_offsets offsets, yk_tokens *out, bool *was_cut)
{
    const yk_template *template = &encoder->tokenizer->templates[request->second != NULL];
    size_t sides = request->second ? 2 : 1, counts[2];
    size_t special = request->add_special_tokens ? template->count - sides : 0;
    if (request->max_length && request->max_length < special + sides)
        return yk_fail(YOKE_EINVALID,
                       "a length of %zu leaves no room beside the %zu special tokens; raise it",
                       request->max_length, special);
    for (int side = 0; side < 2; side++) {
        YK_TRY(encode_side(encoder, request, side, offsets));
        counts[side] = encoder->sides[side].count;
    }
    *was_cut = request->max_length && counts[0] + counts[1] + special > request->max_length;
    if (*was_cut)
        share_room(counts, request->max_length - special,
                   encoder->tokenizer->class->runs_sentencepiece);

    out->count = 0;
    for (size_t i = 0; i < template->count; i++) {
        yk_template_item item = template->items[i];
        int side = item.id == YK_SECOND_TEXT;
        if (encoder->is_target && item.id >= 0)
            YK_TRY(yk_switch_to_target_language(encoder->tokenizer, &item.id));
        if (item.id < 0)
            YK_TRY(append_side(encoder, side, counts[side], item.type, out));
        else if (request->add_special_tokens)
            YK_TRY(yk_list_push(
                out, (yoke_token){.id = item.id, .type = item.type, .sequence = -1, .word = -1}));
    }
    return YOKE_OK;
}

int yk_encoder_run_target(yk_encoder *encoder, const yoke_encode_request *request,
                          yk_offsets offsets, yk_tokens *out, bool *was_cut)
{
    encoder->is_target = true;
    int status = yk_encoder_run_request(encoder, request, offsets, out, was_cut);
    encoder->is_target = false;
    return status;
}

/* Either list may be NULL. The ids of one whole text need no record for each token. */
static int encode_into(yk_encoder *encoder, const yoke_encode_request *request, yk_ids *ids,
                       yk_tokens *tokens)
{
    bool is_one_text = !request->second && !request->is_split_into_words && !request->max_length;
    if (ids && !tokens && request->first && is_one_text && !encoder->is_target)
        return yk_encoder_run(encoder, *request->first, request->add_special_tokens, ids);
    bool was_cut;
    yk_tokens unwanted = {0}, *found = tokens ? tokens : &unwanted;
    int status = yk_encoder_run_request(
        encoder, request, tokens ? YK_TRIMMED_OFFSETS : YK_NO_OFFSETS, found, &was_cut);
    for (size_t i = 0; ids && !status && i < found->count; i++)
        status = yk_list_push(ids, found->items[i].id);
    free(unwanted.items);
    return status;
}

static int encode(const yoke_tokenizer *tokenizer, const yoke_encode_request *request,
                  bool is_target, int32_t **ids, yoke_token **tokens, size_t *count)
{
    yk_ids id_list = {0};
    yk_tokens token_list = {0};
    yk_encoder *encoder;
    bool is_text = request->first && !request->is_split_into_words;
    int status = yk_encoder_new(&encoder, tokenizer, is_text ? request->first->size : 0);
    if (!status)
        encoder->is_target = is_target;
    /* So that not even an empty result is NULL. */
    if (!status && ids)
        status = yk_list_reserve(&id_list, 1);
    if (!status && tokens)
        status = yk_list_reserve(&token_list, 1);
    if (!status)
        status = encode_into(encoder, request, ids ? &id_list : NULL, tokens ? &token_list : NULL);
    yk_encoder_free(encoder);
    if (status) {
        free(id_list.items);
        free(token_list.items);
    }
    if (ids)
        *ids = status ? NULL : id_list.items;
    if (tokens)
        *tokens = status ? NULL : token_list.items;
    *count = status ? 0 : YK_MAX(id_list.count, token_list.count);
    return status;
}

int yoke_tokenizer_encode(const yoke_tokenizer *tokenizer, const yoke_encode_request *request,
                          int32_t **ids, yoke_token **tokens, size_t *count)
{
    return encode(tokenizer, request, false, ids, tokens, count);
}

int yoke_tokenizer_encode_target(const yoke_tokenizer *tokenizer,
                                 const yoke_encode_request *request, int32_t **ids,
                                 yoke_token **tokens, size_t *count)
{
    return encode(tokenizer, request, true, ids, tokens, count);
}

size_t yk_tokenizer_closing_count(const yoke_tokenizer *tokenizer)
{
    const yk_template *template = &tokenizer->templates[0];
    size_t count = 0;
    while (template->items[template->count - 1 - count].id >= 0)
        count++;
    return count;
}
