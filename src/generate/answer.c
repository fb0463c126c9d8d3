/* From a prompt's text to the text that follows it, or answers it. */
#include "base/log.h"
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

/* GPT-2's models continue their prompts unless asked, whatever templates they carry. */
static bool chats(const yoke_model *model, const yoke_tokenizer *tokenizer,
                  const yoke_options *options)
{
    if (YK_GIVEN(options, chat))
        return options->chat;
    if (model->config->head != YK_NEXT_TOKENS || !yk_tokenizer_has_chat(tokenizer) ||
        (model->config->family == &yk_gpt2 && !options->chat_template_path))
        return false;
    yk_log_info(
        "prompt     a user's message, by the chat template; --chat false continues it as it is");
    return true;
}

/* Leaves the ids to decode in `out`. */
static int answer(const yoke_model *model, const yoke_tokenizer *tokenizer, const char *prompt,
                  const yoke_options *options, yk_bytes *text, yk_ids *out)
{
    bool is_chat = chats(model, tokenizer, options),
         has_encoder = model->config->shape.encoder_blocks;
    if (options->source_prefix && !has_encoder)
        return yk_fail(YOKE_EINVALID, "--source_prefix is for seq2seq; put its text in --prompt");
    if (options->source_prefix)
        YK_TRY(yk_list_append(text, options->source_prefix, strlen(options->source_prefix)));
    YK_TRY(is_chat ? write_as_chat(tokenizer, prompt, text)
                   : yk_list_append(text, prompt, strlen(prompt)));

    YK_AUTO_FREE int32_t *ids = NULL;
    size_t count;
    YK_TRY(yoke_tokenizer_encode(tokenizer, text->items, text->count, !is_chat, &ids, &count));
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
