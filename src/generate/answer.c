/* From a prompt's text to the text that follows it, or answers it. */
#include "base/log.h"
#include "data/record.h"
#include "data/remembered.h"
#include "generate/generate.h"
#include "tokenizer/chat.h"
#include "yoke/generate.h"

static int write_as_chat(const yoke_tokenizer *tokenizer, const char *prompt, yk_bytes *text)
{
    json_auto_t *messages = json_pack("[{ssss}]", "role", "user", "content", prompt);
    if (!messages)
        return yk_fail(YOKE_EINVALID, "--prompt is not valid UTF-8; convert it");
    yk_chat chat;
    int status = yk_chat_open(&chat, tokenizer);
    if (!status)
        status = yk_chat_render(&chat, messages, NULL, true, text);
    yk_chat_close(&chat);
    return status;
}

/* A model that has learnt answers is asked as it was taught. Otherwise one that prefers plain
 * text continues its prompt, whatever template it carries. */
static bool chats(const yoke_model *model, const yoke_tokenizer *tokenizer,
                  const yoke_options *options, const json_t *inputs)
{
    const json_t *was_chat = json_object_get(inputs, "chat");
    if (YK_GIVEN(options, chat))
        return options->chat;
    if (!model->config->shape.is_causal || !yk_tokenizer_has_chat(tokenizer))
        return false;
    bool is_usual = was_chat ? json_is_true(was_chat) : !model->config->family->prefers_plain_text;
    if (!is_usual && !options->chat_template_path)
        return false;
    yk_log_info(
        "prompt     a user's message, by the chat template; --chat false continues it as it is");
    return true;
}

/* With the prefix and the separator that the model was trained with, unless it has them already. */
static int write_as_text(const char *prompt, const yoke_options *options, const json_t *inputs,
                         yk_bytes *text)
{
    const char *prefix = yk_remembered_text(inputs, "source_prefix");
    const char *separator = YK_GIVEN(options, chat) && json_is_true(json_object_get(inputs, "chat"))
                                ? NULL
                                : yk_remembered_text(inputs, "separator");
    if (options->source_prefix || !prefix || !strncmp(prompt, prefix, strlen(prefix)))
        prefix = options->source_prefix ? options->source_prefix : "";
    if (!separator || yk_ends_with(prompt, separator))
        separator = "";
    const char *const parts[] = {prefix, prompt, separator};
    for (size_t i = 0; i < YK_COUNT(parts); i++)
        YK_TRY(yk_list_append(text, parts[i], strlen(parts[i])));
    return YOKE_OK;
}

static int encode(const yoke_tokenizer *tokenizer, yk_text text, bool adds_special_tokens,
                  int32_t **ids, size_t *count)
{
    yk_tokens tokens = {0};
    const yoke_encode_request request = {.first = &text, .add_special_tokens = adds_special_tokens};
    YK_TRY(yoke_tokenizer_encode(tokenizer, &request, NULL, &tokens.items, &tokens.count));
    yk_drop_doubled_ends(&tokens);
    *count = tokens.count;
    *ids = yk_alloc(tokens.count, sizeof **ids);
    for (size_t i = 0; *ids && i < tokens.count; i++)
        (*ids)[i] = tokens.items[i].id;
    free(tokens.items);
    return *ids ? YOKE_OK : YOKE_ENOMEM;
}

/* Leaves the ids to decode in `out`. */
static int answer(const yoke_model *model, const yoke_tokenizer *tokenizer, const char *prompt,
                  const yoke_options *options, yk_bytes *text, yk_ids *out)
{
    json_t *inputs;
    YK_TRY(yk_config_inputs(model->config, &inputs));
    bool is_chat = chats(model, tokenizer, options, inputs),
         has_encoder = model->config->shape.encoder_blocks;
    if (options->source_prefix && !has_encoder)
        return yk_fail(YOKE_EINVALID, "--source_prefix is for seq2seq; put its text in --prompt");
    YK_TRY(is_chat ? write_as_chat(tokenizer, prompt, text)
                   : write_as_text(prompt, options, inputs, text));

    YK_AUTO_FREE int32_t *ids = NULL;
    size_t count;
    YK_TRY(encode(tokenizer, (yk_text){text->items, text->count}, !is_chat, &ids, &count));
    /* Decoded as one, since a character's bytes may lie on both sides of the prompt's end. */
    if (!is_chat && !has_encoder)
        YK_TRY(yk_list_append(out, ids, count));
    return yk_generate_one(model, (yk_prompt){ids, count}, options,
                           is_chat ? yoke_tokenizer_special_id(tokenizer, "eos") : -1, out);
}

int yoke_generate_text(const yoke_model *model, const yoke_tokenizer *tokenizer, const char *prompt,
                       const yoke_options *options, char **text, size_t *size)
{
    yk_bytes written = {0};
    yk_ids ids = {0};
    *text = NULL;
    int status = answer(model, tokenizer, prompt, yk_options_or_defaults(options), &written, &ids);
    if (!status)
        status = yoke_tokenizer_decode(tokenizer, ids.items, ids.count, true, text, size);
    free(written.items);
    free(ids.items);
    return status;
}
