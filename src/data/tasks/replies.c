/* Three renderings give a reply: the conversation that ends with it, the same with a marker in its
 * place, and the prompt. The marker shows where the reply lies. What the template dropped from it
 * is put back, and it is joined to the prompt. */
#include "data/tasks/replies.h"

#include "data/files/cells.h"
#include "data/tasks/messages.h"
#include "data/tasks/slices.h"

/* U+10FFFD, which is private and which no filter changes. */
#define MARKER "\xF4\x8F\xBF\xBD"

/* In bytes: more than any special token, or than a template writes between the generation prompt
 * and the content; and the least that two texts must share for that to be no accident. */
enum { LONGEST_TAG = 64, LEAST_OVERLAP = 4 };

/* Until the last step, `reply->end` is where the content ends and the turn's ending begins. */
typedef struct {
    yk_reply *reply;
    const yk_conversation *conversation;
    const yk_chat_format *format;
    json_t *message, *before; /* the reply, and a list of the messages before it */
} writer;

static yk_text said(const yk_reply *reply)
{
    return yk_slice(&reply->text, reply->start, reply->end);
}

static bool follows_prompt(const yk_reply *reply)
{
    return yk_text_begins(yk_slice_of_all(&reply->text), yk_slice_of_all(&reply->prompt));
}

static bool prompt_ends_with(const yk_reply *reply, const char *tag)
{
    return yk_closing_tag_at(yk_slice_of_all(&reply->prompt), tag) != YK_NOWHERE;
}

/* Replaces bytes that lie before the content's end. */
static int edit(yk_reply *reply, size_t start, size_t end, yk_text text)
{
    reply->end = YK_MAX(reply->end, end) - (end - start) + text.size;
    return yk_replace_slice(&reply->text, start, end, text);
}

static int render_with_marker(const writer *w)
{
    json_auto_t *messages = yk_json_copy(w->before), *other = yk_json_copy(w->message);
    const char *reasoning = yk_message_reasoning_key(w->message);
    YK_TRY(yk_json_push(messages, json_incref(other)));
    json_object_del(other, "tool_calls");
    if (reasoning)
        json_object_del(other, reasoning);
    YK_TRY(yk_message_set_text(w->conversation->chat, other, (yk_text){MARKER, strlen(MARKER)}));
    return yk_conversation_render(w->conversation, messages, false, &w->reply->scratch);
}

static int find_content(const writer *w)
{
    yk_reply *reply = w->reply;
    const yk_text text = yk_slice_of_all(&reply->text);
    int status = render_with_marker(w);
    /* Some templates accept this turn only with its tool calls. It is then what they add to the
     * prompt, and its last byte stands for the token that ends it. */
    if (status == YOKE_EINVALID && json_object_get(w->message, "tool_calls")) {
        reply->start = yk_shared_start(text, yk_slice_of_all(&reply->prompt));
        reply->end = text.size - (text.size > reply->start);
        return YOKE_OK;
    }
    YK_TRY(status);
    const yk_bytes *marked = &reply->scratch;
    size_t after = yk_after_last(yk_slice_of_all(marked), MARKER);
    if (after == YK_NOWHERE)
        return yk_fail(YOKE_EUNSUPPORTED, "the chat template leaves out this reply; give another "
                                          "template with --chat_template_path");
    reply->start = yk_shared_start(text, yk_slice(marked, 0, after - strlen(MARKER)));
    if (follows_prompt(reply))
        reply->start = YK_MAX(reply->start, reply->prompt.count);
    reply->end = text.size - yk_shared_end(yk_slice(&reply->text, reply->start, text.size),
                                           yk_slice(marked, after, marked->count));
    return YOKE_OK;
}

/* Whether the template wrote `piece` in the reply, whatever it did to white space. The search
 * starts a little early, since the marker's turn may begin as the piece does. */
static int has_written(yk_reply *reply, yk_text piece, bool *found)
{
    yk_bytes *both = &reply->scratch;
    size_t start = reply->start - YK_MIN(reply->start, LONGEST_TAG / 2);
    both->count = 0;
    YK_TRY(yk_append_squeezed(both, yk_trim(piece)));
    size_t size = both->count;
    YK_TRY(yk_append_squeezed(both, yk_slice(&reply->text, start, reply->text.count)));
    *found = memmem(both->items + size, both->count - size, both->items, size) != NULL;
    return YOKE_OK;
}

static int check_written(yk_reply *reply, yk_text piece, const char *what, const char *remedy)
{
    bool found;
    YK_TRY(has_written(reply, piece, &found));
    return found ? YOKE_OK
                 : yk_fail(YOKE_EUNSUPPORTED,
                           "the chat template leaves out %s; %s, or give another template with "
                           "--chat_template_path",
                           what, remedy);
}

static int check_calls_and_reasoning(const writer *w)
{
    json_t *calls = json_object_get(w->message, "tool_calls"), *call;
    const char *key = yk_message_reasoning_key(w->message);
    size_t i;
    json_array_foreach (calls, i, call)
        YK_TRY(check_written(w->reply, yk_text_of(json_object_get(yk_call_function(call), "name")),
                             "a tool call", "give each call a message with no other content"));
    if (!key)
        return YOKE_OK;
    return check_written(w->reply, yk_text_of(json_object_get(w->message, key)), "the reasoning",
                         "switch thinking on in \"chat_template_kwargs\", remove the reasoning");
}

/* `thought` is the content up to its answer, with the tags. */
static int restore_thought(const writer *w, yk_text thought)
{
    yk_reply *reply = w->reply;
    const char *open = w->format->think.open, *close = w->format->think.close;
    if (prompt_ends_with(reply, close))
        return yk_fail(YOKE_EINVALID,
                       "the reply has reasoning, and the chat template's prompt ends with %s, "
                       "after which the model cannot write any; switch thinking on in "
                       "\"chat_template_kwargs\", or remove the reasoning",
                       close);
    /* The thought replaces what the template kept of it, or an empty block of the template's. */
    size_t kept = yk_after_last(said(reply), close), start = reply->start;
    size_t end = start + yk_skip_space(said(reply), kept == YK_NOWHERE ? 0 : kept);
    size_t closed_at = yk_closing_tag_at(yk_slice(&reply->text, 0, start), close);
    size_t opened_at = yk_closing_tag_at(yk_slice(&reply->text, 0, YK_MIN(start, closed_at)), open);
    if (closed_at != YK_NOWHERE)
        start = YK_MIN(closed_at, opened_at);
    else if (opened_at != YK_NOWHERE)
        thought = yk_without_opening(thought, open);
    reply->start = start;
    return edit(reply, start, end, thought);
}

/* Templates for reasoning models strip the reasoning, as it is never shown to the model again. */
static int restore_content(const writer *w)
{
    yk_reply *reply = w->reply;
    const yk_text content = yk_message_text(w->message);
    size_t answer_at = yk_after_last(content, w->format->think.close);
    bool found;
    YK_TRY(has_written(reply, yk_without_opening(content, w->format->think.open), &found));
    if (found)
        return YOKE_OK;
    if (json_object_get(w->message, "tool_calls")) {
        size_t at = answer_at == YK_NOWHERE ? 0 : answer_at;
        YK_TRY(check_written(reply, (yk_text){content.data + at, content.size - at},
                             "the content beside a tool call", "remove that content"));
    }
    if (answer_at != YK_NOWHERE)
        return restore_thought(w, (yk_text){content.data, yk_skip_space(content, answer_at)});
    /* Text that is no shorter was changed by a filter, and nothing of it is lost. */
    reply->scratch.count = 0;
    YK_TRY(yk_append_squeezed(&reply->scratch, yk_trim(content)));
    size_t size = reply->scratch.count;
    YK_TRY(yk_append_squeezed(&reply->scratch, said(reply)));
    return reply->scratch.count - size < size ? edit(reply, reply->start, reply->end, content)
                                              : YOKE_OK;
}

/* Puts the prompt in place of all that lies before `at`. */
static int put_prompt(yk_reply *reply, size_t at)
{
    reply->start = reply->prompt.count;
    return edit(reply, 0, at, yk_slice_of_all(&reply->prompt));
}

/* The prompt has opened the reasoning, so the model has to close it, even if it has none. */
static int join_to_open_thought(const writer *w)
{
    yk_reply *reply = w->reply;
    const char *close = w->format->think.close;
    const yk_text rest = yk_without_opening(said(reply), w->format->think.open);
    size_t closed_at = yk_closing_tag_at(yk_slice(&reply->text, 0, reply->start), close);
    if (closed_at != YK_NOWHERE)
        return put_prompt(reply, closed_at);
    bool closes = yk_after_last(rest, close) != YK_NOWHERE;
    YK_TRY(put_prompt(reply, reply->end - rest.size));
    if (closes)
        return YOKE_OK;
    const char *after = w->format->think.after;
    YK_TRY(edit(reply, reply->start, reply->start, (yk_text){after, strlen(after)}));
    return edit(reply, reply->start, reply->start, (yk_text){close, strlen(close)});
}

/* Where the prompt's last bytes occur just before the content, if earlier turns differ. */
static size_t find_prompts_end(const yk_reply *reply)
{
    const yk_text prompt = yk_slice_of_all(&reply->prompt);
    size_t differs = yk_shared_start(prompt, yk_slice_of_all(&reply->text));
    size_t best = YK_NOWHERE, longest = LEAST_OVERLAP - 1;
    for (size_t at = reply->start; at > differs && reply->start - at < LONGEST_TAG; at--) {
        size_t overlap = yk_shared_end(prompt, yk_slice(&reply->text, differs, at));
        if (overlap > longest) {
            longest = overlap;
            best = at;
        }
    }
    return best;
}

static int has_generation_prompt(const writer *w, bool *found)
{
    YK_TRY(yk_conversation_render(w->conversation, w->before, false, &w->reply->scratch));
    *found =
        !yk_text_begins(yk_slice_of_all(&w->reply->scratch), yk_slice_of_all(&w->reply->prompt));
    return YOKE_OK;
}

/* Whatever follows the generation prompt is the model's to write, even before the content. */
static int join_to_prompt(const writer *w)
{
    yk_reply *reply = w->reply;
    size_t prompts_end = reply->prompt.count;
    if (!follows_prompt(reply)) {
        if (prompt_ends_with(reply, w->format->think.open))
            return join_to_open_thought(w);
        prompts_end = find_prompts_end(reply);
    } else if (reply->start <= prompts_end) {
        reply->start = prompts_end;
        reply->end = YK_MAX(reply->end, prompts_end);
        return YOKE_OK;
    }
    bool asks;
    YK_TRY(has_generation_prompt(w, &asks));
    if (prompts_end != YK_NOWHERE) {
        size_t lead = reply->start - prompts_end;
        YK_TRY(put_prompt(reply, prompts_end));
        reply->start += asks ? 0 : lead;
        return YOKE_OK;
    }
    /* A prompt that switches thinking off does not fit a reply that thinks, which stays as the
     * template wrote it: after the prompt that has thinking on. */
    bool thinks = yk_message_reasoning_key(w->message) ||
                  yk_after_last(said(reply), w->format->think.close) != YK_NOWHERE;
    return asks && !thinks ? put_prompt(reply, reply->start) : YOKE_OK;
}

/* The turn ends with the first token after the content that the tokenizer keeps whole, other than
 * white space. A turn that stays open for a tool's result ends with such a token of its own. */
static int find_end(const writer *w, yk_encoder *encoder)
{
    yk_reply *reply = w->reply;
    const yoke_tokenizer *tokenizer = w->conversation->chat->tokenizer;
    if (json_object_get(w->message, "tool_calls") && reply->end == reply->text.count &&
        reply->end > reply->start)
        reply->end--;
    size_t from = reply->end - YK_MIN(reply->end, LONGEST_TAG), content_end = reply->end;
    while (from && (reply->text.items[from - 1] & 0x80) && (reply->text.items[from] & 0xC0) == 0x80)
        from--;
    yk_text ending = yk_slice(&reply->text, from, reply->text.count);
    YK_TRY(yk_encoder_run_request(encoder, &(yoke_encode_request){.first = &ending},
                                  YK_WHOLE_OFFSETS, &reply->tokens, &(bool){false}));
    reply->end = reply->text.count;
    reply->stop_id = -1;
    for (size_t i = 0; i < reply->tokens.count && reply->stop_id < 0; i++) {
        const yoke_token *token = &reply->tokens.items[i];
        if (from + token->end > content_end && yk_tokenizer_is_added(tokenizer, token->id) &&
            yk_trim(yk_slice(&reply->text, from + token->start, from + token->end)).size) {
            reply->end = from + token->end;
            reply->stop_id = token->id;
        }
    }
    return YOKE_OK;
}

int yk_reply_write(yk_reply *reply, const yk_conversation *conversation, yk_encoder *encoder,
                   json_t *messages)
{
    YK_TRY(yk_conversation_render(conversation, messages, false, &reply->text));
    size_t index = json_array_size(messages) - 1;
    json_auto_t *before = yk_json_copy(messages);
    if (!before)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    json_array_remove(before, index);
    const writer w = {.reply = reply,
                      .conversation = conversation,
                      .format = &conversation->chat->format,
                      .message = json_array_get(messages, index),
                      .before = before};
    /* Few templates can render no messages at all, so a reply that comes first has no prompt. */
    reply->prompt.count = 0;
    if (index > 0)
        YK_TRY(yk_conversation_render(conversation, before, true, &reply->prompt));
    YK_TRY(find_content(&w));
    YK_TRY(check_calls_and_reasoning(&w));
    YK_TRY(restore_content(&w));
    if (index > 0)
        YK_TRY(join_to_prompt(&w));
    return find_end(&w, encoder);
}

void yk_reply_release(yk_reply *reply)
{
    free(reply->text.items);
    free(reply->prompt.items);
    free(reply->scratch.items);
    free(reply->tokens.items);
}
