/* Statements, and the parser's tools. */
#include <stdarg.h>

#include "jinja/syntax.h"

void yk_jinja_parser_fail(jinja_parser *p, int code, const char *format, ...)
{
    char message[256];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (!p->status)
        p->status = yk_fail(code, "line %d: %s", p->next->line, message);
    p->next = &p->template->tokens.items[p->template->tokens.count - 1];
}

void yk_jinja_unexpected(jinja_parser *p, const char *wanted)
{
    yk_jinja_parser_fail(p, YOKE_EINVALID, "expected %s, and found %.40s", wanted,
                         p->next->kind == J_VALUE ? "a value" : json_string_value(p->next->value));
}

bool yk_jinja_descend(jinja_parser *p)
{
    if (++p->depth > YK_JINJA_DEPTH)
        yk_jinja_parser_fail(p, YOKE_EUNSUPPORTED, "more than %d levels are nested",
                             YK_JINJA_DEPTH);
    return !p->status;
}

void yk_jinja_add_child(jinja_parser *p, jinja_node *parent, jinja_node *child)
{
    if (!p->status && child && yk_list_push(&parent->children, child))
        yk_jinja_parser_fail(p, YOKE_ENOMEM, "out of memory");
}

jinja_node *yk_jinja_node(jinja_parser *p, jinja_node_kind kind, const char *name,
                          jinja_node *first, jinja_node *second)
{
    jinja_node *node = yk_alloc(1, sizeof *node);
    if (!node || yk_list_push(&p->template->nodes, node)) {
        free(node);
        yk_jinja_parser_fail(p, YOKE_ENOMEM, "out of memory");
        return &p->spare;
    }
    *node = (jinja_node){.kind = kind, .line = p->next->line, .name = name};
    yk_jinja_add_child(p, node, first);
    yk_jinja_add_child(p, node, second);
    return node;
}

jinja_node *yk_jinja_literal(jinja_parser *p, json_t *value)
{
    jinja_node *node = yk_jinja_node(p, N_LITERAL, NULL, NULL, NULL);
    node->value = value;
    return node;
}

void yk_jinja_expect(jinja_parser *p, const char *text)
{
    if (!yk_jinja_accept(p, text))
        yk_jinja_unexpected(p, text);
}

const char *yk_jinja_expect_name(jinja_parser *p)
{
    if (p->next->kind == J_WORD)
        return json_string_value(p->next++->value);
    yk_jinja_unexpected(p, "a name or a value");
    return "";
}

static void close_tag(jinja_parser *p)
{
    if (p->next->kind == J_CLOSE)
        p->next++;
    else
        yk_jinja_unexpected(p, "the end of the tag");
}

static jinja_node *statements(jinja_parser *p);

/* The rest of a tag, then statements up to the next tag that they cannot take, which is opened. */
static jinja_node *block(jinja_parser *p)
{
    close_tag(p);
    jinja_node *body = statements(p);
    p->next += p->next->kind == J_OPEN_TAG;
    return body;
}

static jinja_node *block_until(jinja_parser *p, const char *end)
{
    jinja_node *body = block(p);
    yk_jinja_expect(p, end);
    return body;
}

static jinja_node *if_statement(jinja_parser *p)
{
    jinja_node *first = NULL, *last = NULL;
    do {
        jinja_node *condition = yk_jinja_expressions(p);
        jinja_node *branch = yk_jinja_node(p, N_CHOICE, NULL, condition, block(p));
        if (last)
            yk_jinja_add_child(p, last, branch);
        first = first ? first : branch;
        last = branch;
    } while (yk_jinja_accept(p, "elif"));
    if (yk_jinja_accept(p, "else"))
        yk_jinja_add_child(p, last, block(p));
    yk_jinja_expect(p, "endif");
    return first;
}

static jinja_node *variable(jinja_parser *p)
{
    return yk_jinja_node(p, N_VARIABLE, yk_jinja_expect_name(p), NULL, NULL);
}

/* A name, several to unpack into, or a namespace's member. */
static jinja_node *target(jinja_parser *p)
{
    bool enclosed = yk_jinja_accept(p, "(");
    jinja_node *node = variable(p);
    if (yk_jinja_accept(p, ".")) {
        node = yk_jinja_node(p, N_ITEM, yk_jinja_expect_name(p), node, NULL);
    } else if (yk_jinja_accept(p, ",")) {
        node = yk_jinja_node(p, N_TUPLE, NULL, node, NULL);
        do
            yk_jinja_add_child(p, node, variable(p));
        while (yk_jinja_accept(p, ","));
    }
    if (enclosed)
        yk_jinja_expect(p, ")");
    return node;
}

static bool mentions(const jinja_token *token, const jinja_token *end, const char *word)
{
    for (; token < end; token++)
        if (token->kind == J_WORD && !strcmp(json_string_value(token->value), word))
            return true;
    return false;
}

static jinja_node *for_statement(jinja_parser *p)
{
    jinja_node *node = yk_jinja_node(p, N_FOR, NULL, target(p), NULL);
    yk_jinja_expect(p, "in");
    yk_jinja_add_child(p, node, yk_jinja_unconditional(p));
    yk_jinja_add_child(p, node,
                       yk_jinja_accept(p, "if") ? yk_jinja_expression(p)
                                                : yk_jinja_literal(p, json_true()));
    if (yk_jinja_accept(p, "recursive"))
        yk_jinja_parser_fail(p, YOKE_EUNSUPPORTED, "a recursive loop is not supported");
    const jinja_token *body = p->next;
    yk_jinja_add_child(p, node, block(p));
    node->name = mentions(body, p->next, "loop") ? "loop" : NULL;
    yk_jinja_add_child(p, node,
                       yk_jinja_accept(p, "else") ? block(p)
                                                  : yk_jinja_node(p, N_BODY, NULL, NULL, NULL));
    yk_jinja_expect(p, "endfor");
    return node;
}

/* A block's output, through the filters that its tag names. */
static jinja_node *captured(jinja_parser *p, bool starts_with_filter, const char *end)
{
    jinja_node *capture = yk_jinja_node(p, N_CAPTURE, NULL, NULL, NULL), *value = capture;
    for (; starts_with_filter || yk_jinja_accept(p, "|"); starts_with_filter = false)
        value = yk_jinja_filter(p, value);
    yk_jinja_add_child(p, capture, block_until(p, end));
    return value;
}

static jinja_node *set_statement(jinja_parser *p)
{
    jinja_node *place = target(p);
    jinja_node *value =
        yk_jinja_accept(p, "=") ? yk_jinja_expressions(p) : captured(p, false, "endset");
    return yk_jinja_node(p, N_SET, NULL, place, value);
}

static jinja_node *macro_statement(jinja_parser *p)
{
    jinja_node *node = yk_jinja_node(p, N_MACRO, yk_jinja_expect_name(p), NULL, NULL);
    yk_jinja_expect(p, "(");
    while (!yk_jinja_accept(p, ")") && !p->status) {
        const char *name = yk_jinja_expect_name(p);
        jinja_node *usual = yk_jinja_accept(p, "=") ? yk_jinja_expression(p) : NULL;
        yk_jinja_add_child(p, node, yk_jinja_node(p, N_KEYWORD, name, usual, NULL));
        yk_jinja_accept(p, ",");
    }
    yk_jinja_add_child(p, node, block_until(p, "endmacro"));
    return node;
}

static jinja_node *tag(jinja_parser *p)
{
    const char *name = yk_jinja_expect_name(p);
    if (!strcmp(name, "if"))
        return if_statement(p);
    if (!strcmp(name, "for"))
        return for_statement(p);
    if (!strcmp(name, "set"))
        return set_statement(p);
    if (!strcmp(name, "macro"))
        return macro_statement(p);
    if (!strcmp(name, "filter"))
        return yk_jinja_node(p, N_OUTPUT, NULL, captured(p, true, "endfilter"), NULL);
    if (!strcmp(name, "generation"))
        return yk_jinja_node(p, N_OUTPUT, NULL, captured(p, false, "endgeneration"), NULL);
    if (strcmp(name, "break") != 0 && strcmp(name, "continue") != 0)
        yk_jinja_parser_fail(p, YOKE_EUNSUPPORTED, "the tag {%% %.40s %%} is not supported", name);
    return yk_jinja_node(p, N_LOOP_JUMP, name, NULL, NULL);
}

static bool ends_block(const jinja_token *token)
{
    const char *name = token->kind == J_OPEN_TAG ? json_string_value(token[1].value) : NULL;
    return token->kind == J_END ||
           (name && (!strncmp(name, "end", 3) || !strcmp(name, "else") || !strcmp(name, "elif")));
}

static jinja_node *statements(jinja_parser *p)
{
    jinja_node *body = yk_jinja_node(p, N_BODY, NULL, NULL, NULL);
    for (yk_jinja_descend(p); !ends_block(p->next);) {
        const jinja_token *token = p->next++;
        jinja_node *node = token->kind == J_OPEN_TAG ? tag(p)
                           : token->kind == J_TEXT   ? yk_jinja_literal(p, token->value)
                                                     : yk_jinja_expressions(p);
        if (token->kind != J_TEXT)
            close_tag(p);
        yk_jinja_add_child(
            p, body,
            token->kind == J_OPEN_TAG ? node : yk_jinja_node(p, N_OUTPUT, NULL, node, NULL));
    }
    p->depth--;
    return body;
}

static int parse(yk_jinja *template, const char *source)
{
    if (!(template->values = json_array()))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(yk_jinja_lex(template, source));
    jinja_parser p = {.template = template, .next = template->tokens.items};
    const jinja_node *root = statements(&p);
    if (p.next->kind != J_END)
        yk_jinja_parser_fail(&p, YOKE_EINVALID, "{%% %.40s %%} closes nothing",
                             json_string_value(p.next[1].value));
    template->root = p.status ? NULL : root;
    return p.status;
}

int yk_jinja_parse(yk_jinja **out, const char *source)
{
    int status = (*out = yk_alloc(1, sizeof **out)) ? parse(*out, source) : YOKE_ENOMEM;
    if (status) {
        yk_jinja_free(*out);
        *out = NULL;
        return status;
    }
    localtime_r(&(time_t){time(NULL)}, &(*out)->now);
    return YOKE_OK;
}

void yk_jinja_set_time(yk_jinja *template, const struct tm *now)
{
    template->now = *now;
}

void yk_jinja_free(yk_jinja *template)
{
    if (!template)
        return;
    for (size_t i = 0; i < template->nodes.count; i++) {
        free(template->nodes.items[i]->children.items);
        free(template->nodes.items[i]);
    }
    free(template->nodes.items);
    free(template->tokens.items);
    json_decref(template->values);
    free(template);
}
