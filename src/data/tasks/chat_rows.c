/* A reply joins the row of the one before if its prompt starts with that row. If the template has
 * rewritten an earlier turn, as when it drops old reasoning, the reply starts a new row.
 *
 * Rendering every reply's whole prompt would be quadratic. So a row that has grown for some time
 * takes its next replies from windows, which hold only the conversation's start and its latest
 * exchange. One whole rendering then confirms them all, and each run of them is twice the last. */
#include "data/tasks/chat_rows.h"

#include "data/tasks/messages.h"
#include "data/tasks/replies.h"
#include "data/tasks/slices.h"

/* In replies. */
enum { SHORTEST_RUN = 4 };

typedef struct {
    size_t start, end;
} byte_range;

typedef struct {
    const yk_reading *reading;
    const yk_conversation *conversation;
    yk_worker *worker;
    yk_example *example;

    yk_bytes text;               /* of the open row, up to the end of its last reply */
    yk_bytes tail;               /* what the template writes after that, if no more follows */
    YK_LIST(byte_range) learned; /* the open row's replies */
    size_t next;                 /* counts the conversation's replies that are in a row */
    bool is_full;                /* the last row had no room for a reply, nor would a later one */
    yk_reply reply, previous;
} builder;

/* A token that straddles a reply's edge belongs to the reply. */
static int close_row(builder *b)
{
    yk_example *example = b->example;
    const yk_tokens *tokens = &b->worker->tokens;
    bool has_labels = !b->reading->predicts, is_first = example->ids.count == 0;
    YK_TRY(yk_list_append(&b->text, b->tail.items, b->tail.count));
    yk_text text = yk_slice_of_all(&b->text);
    YK_TRY(yk_encoder_run_request(b->worker->encoder, &(yoke_encode_request){.first = &text},
                                  has_labels ? YK_WHOLE_OFFSETS : YK_NO_OFFSETS, &b->worker->tokens,
                                  &(bool){false}));
    if (!is_first)
        YK_TRY(yk_list_push(&example->row_starts, (int32_t)example->ids.count));
    if (example->ids.count + tokens->count > INT32_MAX)
        return yk_fail(YOKE_EINVALID, "the conversation's rows have over 2^31 tokens; split it");
    b->is_full = true;
    for (size_t i = 0, at = 0; i < tokens->count; i++) {
        const yoke_token *token = &tokens->items[i];
        while (at < b->learned.count && b->learned.items[at].end <= token->start)
            at++;
        bool is_reply = at < b->learned.count && token->end > b->learned.items[at].start;
        bool has_loss = is_reply || (is_first && b->conversation->learns_all);
        b->is_full &= !is_reply || i >= (size_t)b->reading->max_length;
        YK_TRY(yk_list_push(&example->ids, token->id));
        if (has_labels)
            YK_TRY(yk_list_push(&example->labels, has_loss ? token->id : YOKE_NO_LABEL));
    }
    b->is_full &= tokens->count > (size_t)b->reading->max_length;
    example->has_labels = has_labels;
    b->text.count = b->tail.count = b->learned.count = 0;
    return YOKE_OK;
}

/* Message `index` as a reply, as if the messages in the gap were not there. */
static int write_reply(builder *b, yk_reply *reply, size_t index, size_t gap_start, size_t gap_end)
{
    json_auto_t *messages = yk_conversation_part(b->conversation, index + 1, gap_start, gap_end);
    return yk_reply_write(reply, b->conversation, b->worker->encoder, messages);
}

static bool continues(const yk_reply *reply, yk_text earlier)
{
    return yk_text_begins(yk_slice(&reply->text, 0, reply->start), earlier);
}

/* The row has the reply's text up to `from` already. */
static int append_reply(builder *b, size_t from)
{
    const yk_reply *reply = &b->reply;
    size_t start = b->text.count + reply->start - from;
    YK_TRY(yk_list_append(&b->text, reply->text.items + from, reply->end - from));
    b->next++;
    return yk_list_push(&b->learned, (byte_range){start, b->text.count});
}

static int set_tail(builder *b, const yk_bytes *text, size_t from)
{
    b->tail.count = 0;
    return yk_list_append(&b->tail, text->items + from, text->count - from);
}

/* A turn that calls a tool may end with a token of its own, which is not the usual stop. */
static void note_stop(builder *b, size_t index)
{
    const json_t *message = json_array_get(b->conversation->messages, index);
    yk_example *example = b->example;
    if (b->reply.stop_id >= 0)
        *(json_object_get(message, "tool_calls") ? &example->call_stop_id : &example->stop_id) =
            b->reply.stop_id;
}

static int add_reply(builder *b)
{
    size_t index = b->conversation->replies.items[b->next];
    YK_TRY(yk_blame_message(b->conversation, index, write_reply(b, &b->reply, index, 0, 0)));
    note_stop(b, index);
    if (!continues(&b->reply, yk_slice_of_all(&b->text)))
        YK_TRY(close_row(b));
    if (b->is_full)
        return YOKE_OK;
    YK_TRY(append_reply(b, b->text.count));
    return set_tail(b, &b->reply.text, b->reply.end);
}

/* Adds the next reply if, in a window, it continues the one before. The window lacks the messages
 * from the conversation's first reply up to that one, so the roles still alternate. */
static int guess_reply(builder *b, size_t first_reply, bool *was_added)
{
    const size_t *index = &b->conversation->replies.items[b->next];
    int status = write_reply(b, &b->previous, index[-1], first_reply, index[-1]);
    if (!status)
        status = write_reply(b, &b->reply, index[0], first_reply, index[-1]);
    if (status == YOKE_ENOMEM)
        return status;
    *was_added = !status && continues(&b->reply, yk_slice(&b->previous.text, 0, b->previous.end));
    return *was_added ? append_reply(b, b->previous.end) : YOKE_OK;
}

/* Whether the conversation up to the row's last reply gives the row. */
static int confirm_row(builder *b, bool *is_right)
{
    const yk_conversation *c = b->conversation;
    yk_bytes *whole = &b->worker->text;
    json_auto_t *messages = yk_conversation_part(c, c->replies.items[b->next - 1] + 1, 0, 0);
    int status = yk_conversation_render(c, messages, false, whole);
    if (status == YOKE_ENOMEM)
        return status;
    *is_right = !status && yk_text_begins(yk_slice_of_all(whole), yk_slice_of_all(&b->text));
    return *is_right ? set_tail(b, whole, b->text.count) : YOKE_OK;
}

/* Adds up to `*run` replies, or none, and sets how many to try next. */
static int add_run(builder *b, size_t *run)
{
    const yk_conversation *c = b->conversation;
    size_t next = b->next, size = b->text.count, learned = b->learned.count, first_reply = 0;
    while (!yk_message_has_role(json_array_get(c->messages, first_reply), "assistant"))
        first_reply++;
    bool goes_on = true, is_right = false;
    while (goes_on && b->next - next < *run && b->next < c->replies.count)
        YK_TRY(guess_reply(b, first_reply, &goes_on));
    if (b->next > next)
        YK_TRY(confirm_row(b, &is_right));
    *run = !is_right ? (b->next - next) / 2 : goes_on ? 2 * *run : 0;
    if (!is_right) {
        b->next = next;
        b->text.count = size;
        b->learned.count = learned;
    }
    return YOKE_OK;
}

static int add_replies(builder *b)
{
    const yk_conversation *c = b->conversation;
    for (size_t run = 0; b->next < c->replies.count && !b->is_full;) {
        if (run >= SHORTEST_RUN) {
            YK_TRY(add_run(b, &run));
        } else {
            YK_TRY(add_reply(b));
            run = b->learned.count >= SHORTEST_RUN ? SHORTEST_RUN : 0;
        }
    }
    if (b->is_full)
        return YOKE_OK;
    /* The messages after the last reply stay in its row, if they leave that as it is. */
    if (c->replies.items[c->replies.count - 1] + 1 < json_array_size(c->messages)) {
        yk_bytes *whole = &b->worker->text;
        YK_TRY(yk_conversation_render(c, c->messages, false, whole));
        if (yk_text_begins(yk_slice_of_all(whole), yk_slice_of_all(&b->text)))
            YK_TRY(set_tail(b, whole, b->text.count));
    }
    return close_row(b);
}

static bool has_reasoning(const yk_conversation *c)
{
    for (size_t i = 0; i < c->replies.count; i++) {
        const json_t *reply = json_array_get(c->messages, c->replies.items[i]);
        if (yk_message_reasoning_key(reply) ||
            yk_after_last(yk_message_text(reply), c->chat->format.think.close) != YK_NOWHERE)
            return true;
    }
    return false;
}

/* Replies that call tools are what a template most often writes only in part. */
static int check_calls(builder *b)
{
    const yk_conversation *c = b->conversation;
    for (size_t i = 0; i < c->replies.count; i++) {
        size_t index = c->replies.items[i];
        int status = json_object_get(json_array_get(c->messages, index), "tool_calls")
                         ? write_reply(b, &b->reply, index, c->replies.items[0], index)
                         : YOKE_OK;
        /* The template may object to the window, and not to the whole. */
        if (status != YOKE_EINVALID)
            YK_TRY(yk_blame_message(c, index, status));
    }
    return YOKE_OK;
}

/* Where the whole text is learnt, the first call and the first answer show what ends each, if the
 * template will write the conversation up to them. */
static int find_stops(builder *b)
{
    const yk_conversation *c = b->conversation;
    bool was_seen[2] = {false, false};
    for (size_t i = 0; i < c->replies.count; i++) {
        size_t index = c->replies.items[i];
        bool calls = json_object_get(json_array_get(c->messages, index), "tool_calls");
        if (was_seen[calls])
            continue;
        was_seen[calls] = true;
        int status = write_reply(b, &b->reply, index, 0, 0);
        if (status == YOKE_ENOMEM)
            return status;
        if (!status)
            note_stop(b, index);
    }
    return YOKE_OK;
}

/* The template's own text serves where there is no reply to find in it. */
static int add_rows(builder *b)
{
    const yk_conversation *c = b->conversation;
    if (!b->reading->predicts && c->replies.count && (!c->learns_all || has_reasoning(c)))
        return add_replies(b);
    YK_TRY(yk_conversation_render(c, c->messages, b->reading->predicts, &b->text));
    if (!b->reading->predicts) {
        YK_TRY(check_calls(b));
        YK_TRY(find_stops(b));
    }
    return close_row(b);
}

int yk_encode_conversation(const yk_reading *reading, const yk_conversation *conversation,
                           yk_worker *worker, yk_example *example)
{
    builder b = {
        .reading = reading, .conversation = conversation, .worker = worker, .example = example};
    int status = add_rows(&b);
    free(b.text.items);
    free(b.tail.items);
    free(b.learned.items);
    yk_reply_release(&b.reply);
    yk_reply_release(&b.previous);
    return status;
}
