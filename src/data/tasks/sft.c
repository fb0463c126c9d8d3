/* sft: a decoder learns the replies in a conversation, or the completion of a prompt. */
#include "data/record.h"
#include "data/tasks/replies.h"

static int prepare(yk_reading *reading)
{
    if (!reading->fields.messages && !reading->fields.is_chat &&
        !json_is_array(yk_record_field(reading->first, reading->fields.text)))
        return YOKE_OK;
    if (yk_record_has_ids(reading, reading->first))
        return YOKE_OK;
    YK_TRY(yk_need_tokenizer(reading));
    YK_TRY(yk_chat_open(&reading->chat, reading->tokenizer));
    return yk_chat_set_date(&reading->chat, reading->options->chat_template_date);
}

static int encode_unlabelled(const yk_reading *reading, yk_worker *worker, bool add_special_tokens,
                             yk_example *example)
{
    yk_text text = {worker->text.items, worker->text.count};
    yoke_encode_request request = {.first = &text, .add_special_tokens = add_special_tokens};
    YK_TRY(yk_encode_example(worker, request, reading->predicts ? YK_NO_OFFSETS : YK_WHOLE_OFFSETS,
                             example));
    example->has_labels = !reading->predicts;
    while (example->has_labels && example->labels.count < example->ids.count)
        YK_TRY(yk_list_push(&example->labels, YOKE_NO_LABEL));
    return YOKE_OK;
}

/* A token that straddles the prompt's end belongs to the completion. */
static int encode_completion(const yk_reading *reading, yk_worker *worker, json_t *record,
                             yk_example *example)
{
    yk_text prompt, completion = {0};
    bool is_labelled = !reading->predicts && yk_record_field(record, reading->fields.label);
    YK_TRY(yk_record_text(record, reading->fields.text, "source_column", &prompt));
    if (is_labelled)
        YK_TRY(yk_record_text(record, reading->fields.label, "target_column", &completion));
    worker->text.count = 0;
    YK_TRY(yk_list_append(&worker->text, prompt.data, prompt.size));
    YK_TRY(yk_list_append(&worker->text, completion.data, completion.size));
    YK_TRY(encode_unlabelled(reading, worker, true, example));
    size_t closing = yk_tokenizer_closing_count(reading->tokenizer),
           count = example->ids.count -= closing;
    example->labels.count = YK_MIN(example->labels.count, count);
    if (!is_labelled)
        return YOKE_OK;
    for (size_t i = 0; i < count; i++)
        if (worker->tokens.items[i].end > prompt.size)
            example->labels.items[i] = example->ids.items[i];

    int32_t eos = example->stop_id = yoke_tokenizer_special_id(reading->tokenizer, "eos");
    if (eos < 0)
        return yk_fail(YOKE_EINVALID, "a completion ends with EOS, and the tokenizer has none; set "
                                      "\"eos_token\" in its tokenizer_config.json");
    if (count && example->labels.items[count - 1] == eos)
        return YOKE_OK;
    YK_TRY(yk_list_push(&example->ids, eos));
    return yk_list_push(&example->labels, eos);
}

static bool is_reply(const json_t *messages, size_t index)
{
    const char *role = json_string_value(json_object_get(json_array_get(messages, index), "role"));
    return role && !strcmp(role, "assistant");
}

/* Labels the reply, and its turn's end up to the first token that the tokenizer keeps whole. */
static void label_reply(const yk_reading *reading, const yk_tokens *tokens, yk_reply reply,
                        yk_example *example)
{
    for (size_t i = 0; i < tokens->count && tokens->items[i].start < reply.turn_end; i++) {
        const yoke_token *token = &tokens->items[i];
        if (token->end <= reply.start)
            continue;
        example->labels.items[i] = token->id;
        if (token->end > reply.end && yk_tokenizer_is_added(reading->tokenizer, token->id)) {
            example->stop_id = token->id;
            return;
        }
    }
}

/* Sets `*first_learned` to the first message that may have a loss. */
static int gather_messages(const yk_reading *reading, json_t *record, json_t *messages,
                           size_t *first_learned)
{
    json_t *all = yk_json_field(record, "messages");
    json_t *completion =
        all || reading->predicts ? NULL : yk_record_field(record, reading->fields.label);
    if (json_array_extend(messages, all ? all : yk_record_field(record, reading->fields.text)) != 0)
        return yk_fail(YOKE_EINVALID, "\"messages\" must be a list; the record's keys are [%s]",
                       yk_record_keys(record).text);
    *first_learned = all ? 0 : json_array_size(messages);
    if (completion && json_array_extend(messages, completion) != 0)
        return yk_fail(YOKE_EINVALID,
                       "the prompt is a list of messages, so the completion must be one too");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!json_is_string(json_object_get(message, "role")) ||
            (!json_object_get(message, "content") && !json_object_get(message, "tool_calls")))
            return yk_fail(YOKE_EINVALID,
                           "message %zu must have a \"role\" and \"content\"; its keys are [%s]",
                           i + 1, yk_record_keys(message).text);
    }
    size_t last = json_array_size(messages) - 1;
    if (reading->predicts && is_reply(messages, last))
        json_array_remove(messages, last);
    return json_array_size(messages) ? YOKE_OK
                                     : yk_fail(YOKE_EINVALID, "the conversation has no messages");
}

static int gather_variables(json_t *record, json_t *extra)
{
    static const char *const keys[] = {"tools", "documents"};
    json_t *more = yk_json_field(record, "chat_template_kwargs");
    for (size_t i = 0; i < YK_COUNT(keys); i++)
        if (yk_json_field(record, keys[i]))
            YK_TRY(yk_json_put(extra, keys[i], json_incref(json_object_get(record, keys[i]))));
    if (more && json_object_update(extra, more) != 0)
        return yk_fail(YOKE_EINVALID, "\"chat_template_kwargs\" must be an object");
    return YOKE_OK;
}

static int encode_conversation(const yk_reading *reading, yk_worker *worker, json_t *record,
                               yk_example *example)
{
    json_auto_t *messages = json_array(), *extra = json_object();
    size_t first_learned = 0;
    YK_TRY(gather_messages(reading, record, messages, &first_learned));
    YK_TRY(gather_variables(record, extra));
    YK_TRY(yk_list_reserve(&worker->text, 1));
    YK_TRY(yk_chat_render(&reading->chat, messages, extra, reading->predicts, &worker->text));
    YK_TRY(encode_unlabelled(reading, worker, false, example));
    const yk_conversation conversation = {&reading->chat,
                                          messages,
                                          extra,
                                          {worker->text.items, worker->text.count},
                                          &worker->other_text};
    for (size_t i = first_learned; i < json_array_size(messages) && !reading->predicts; i++) {
        yk_reply reply = {0};
        if (is_reply(messages, i))
            YK_TRY(yk_find_reply(&conversation, i, &reply));
        label_reply(reading, &worker->tokens, reply, example);
    }
    return YOKE_OK;
}

static int encode(const yk_reading *reading, yk_worker *worker, json_t *record, yk_example *example)
{
    return (reading->chat.usual ? encode_conversation : encode_completion)(reading, worker, record,
                                                                           example);
}

const yk_task yk_sft = {"sft",
                        YK_NEXT_TOKENS,
                        1024,
                        prepare,
                        encode,
                        "sft learns from \"messages\" with the role \"assistant\", or from "
                        "\"prompt\" and \"completion\""};
