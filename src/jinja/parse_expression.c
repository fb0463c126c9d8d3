/* Expressions, by recursive descent from the loosest operator to the tightest. */
#include "jinja/syntax.h"

static bool is_at(const jinja_token *token, const char *text)
{
    return (token->kind == J_WORD || token->kind == J_SYMBOL) &&
           !strcmp(json_string_value(token->value), text);
}

bool yk_jinja_accept(jinja_parser *p, const char *text)
{
    bool found = is_at(p->next, text);
    p->next += found;
    return found;
}

/* Whether another item follows in a list that `close` ends. A last comma is allowed. */
static bool has_item(jinja_parser *p, const char *close, bool is_first)
{
    if (!is_first && !is_at(p->next, close))
        yk_jinja_expect(p, ",");
    return !yk_jinja_accept(p, close) && !p->status;
}

static jinja_node *with_arguments(jinja_parser *p, jinja_node *call)
{
    for (bool first = true; has_item(p, ")", first); first = false) {
        if (is_at(p->next, "*") || is_at(p->next, "**"))
            yk_jinja_parser_fail(p, YOKE_EUNSUPPORTED, "unpacking arguments is not supported");
        if (p->next->kind == J_WORD && is_at(p->next + 1, "=")) {
            const char *name = yk_jinja_expect_name(p);
            p->next++;
            yk_jinja_add_child(p, call,
                               yk_jinja_node(p, N_KEYWORD, name, yk_jinja_expression(p), NULL));
        } else {
            yk_jinja_add_child(p, call, yk_jinja_expression(p));
        }
    }
    return call;
}

static jinja_node *collection(jinja_parser *p, jinja_node_kind kind, const char *close)
{
    jinja_node *node = yk_jinja_node(p, kind, NULL, NULL, NULL);
    for (bool first = true; has_item(p, close, first); first = false) {
        yk_jinja_add_child(p, node, yk_jinja_expression(p));
        if (kind == N_DICT) {
            yk_jinja_expect(p, ":");
            yk_jinja_add_child(p, node, yk_jinja_expression(p));
        }
    }
    return node;
}

static jinja_node *literals(jinja_parser *p)
{
    jinja_node *node = yk_jinja_literal(p, p->next++->value);
    if (!json_is_string(node->value) || p->next->kind != J_VALUE || !json_is_string(p->next->value))
        return node;
    node = yk_jinja_node(p, N_BINARY, "~", node, yk_jinja_descend(p) ? literals(p) : NULL);
    p->depth--;
    return node;
}

static jinja_node *primary(jinja_parser *p)
{
    if (p->next->kind == J_VALUE)
        return literals(p);
    if (yk_jinja_accept(p, "true") || yk_jinja_accept(p, "True"))
        return yk_jinja_literal(p, json_true());
    if (yk_jinja_accept(p, "false") || yk_jinja_accept(p, "False"))
        return yk_jinja_literal(p, json_false());
    if (yk_jinja_accept(p, "none") || yk_jinja_accept(p, "None"))
        return yk_jinja_literal(p, json_null());
    if (yk_jinja_accept(p, "["))
        return collection(p, N_LIST, "]");
    if (yk_jinja_accept(p, "{"))
        return collection(p, N_DICT, "}");
    if (yk_jinja_accept(p, "(")) {
        jinja_node *inner = is_at(p->next, ")") ? yk_jinja_node(p, N_TUPLE, NULL, NULL, NULL)
                                                : yk_jinja_expressions(p);
        yk_jinja_expect(p, ")");
        return inner;
    }
    jinja_node *named = yk_jinja_node(p, N_VARIABLE, yk_jinja_expect_name(p), NULL, NULL);
    if (!yk_jinja_accept(p, "("))
        return named;
    named->kind = N_CALL;
    return with_arguments(p, named);
}

static jinja_node *bound(jinja_parser *p)
{
    bool absent = is_at(p->next, ":") || is_at(p->next, "]");
    return absent ? yk_jinja_literal(p, json_null()) : yk_jinja_expression(p);
}

static jinja_node *subscript(jinja_parser *p, jinja_node *container)
{
    jinja_node *node = yk_jinja_node(p, N_ITEM, NULL, container, bound(p));
    if (yk_jinja_accept(p, ":")) {
        node->kind = N_SLICE;
        yk_jinja_add_child(p, node, bound(p));
        yk_jinja_accept(p, ":");
        yk_jinja_add_child(p, node, bound(p));
    }
    yk_jinja_expect(p, "]");
    return node;
}

static jinja_node *member(jinja_parser *p, jinja_node *subject)
{
    json_t *key = p->next->value;
    if (p->next->kind == J_VALUE && json_is_integer(key)) {
        p->next++;
    } else {
        const char *name = yk_jinja_expect_name(p);
        if (yk_jinja_accept(p, "("))
            return with_arguments(p, yk_jinja_node(p, N_METHOD, name, subject, NULL));
    }
    return yk_jinja_node(p, N_ITEM, json_string_value(key), subject, yk_jinja_literal(p, key));
}

static jinja_node *postfix(jinja_parser *p)
{
    for (jinja_node *node = primary(p);;) {
        if (yk_jinja_accept(p, "."))
            node = member(p, node);
        else if (yk_jinja_accept(p, "["))
            node = subscript(p, node);
        else
            return node;
    }
}

jinja_node *yk_jinja_filter(jinja_parser *p, jinja_node *subject)
{
    jinja_node *node = yk_jinja_node(p, N_FILTER, yk_jinja_expect_name(p), subject, NULL);
    return yk_jinja_accept(p, "(") ? with_arguments(p, node) : node;
}

static bool starts_bare_argument(const jinja_token *token)
{
    return token->kind == J_VALUE || is_at(token, "[") || is_at(token, "{") ||
           (token->kind == J_WORD && !is_at(token, "else") && !is_at(token, "or") &&
            !is_at(token, "and") && !is_at(token, "if"));
}

static jinja_node *test(jinja_parser *p, jinja_node *subject)
{
    bool negated = yk_jinja_accept(p, "not");
    jinja_node *node = yk_jinja_node(p, N_TEST, yk_jinja_expect_name(p), subject, NULL);
    if (yk_jinja_accept(p, "("))
        with_arguments(p, node);
    else if (starts_bare_argument(p->next))
        yk_jinja_add_child(p, node, postfix(p));
    return negated ? yk_jinja_node(p, N_UNARY, "not", node, NULL) : node;
}

static jinja_node *filtered(jinja_parser *p)
{
    bool negative = yk_jinja_accept(p, "-");
    if (!negative)
        yk_jinja_accept(p, "+");
    jinja_node *node = postfix(p);
    if (negative)
        node = yk_jinja_node(p, N_UNARY, "-", node, NULL);
    for (;;) {
        if (yk_jinja_accept(p, "|"))
            node = yk_jinja_filter(p, node);
        else if (yk_jinja_accept(p, "is"))
            node = test(p, node);
        else
            return node;
    }
}

enum { OR, AND, NOT, COMPARISON, SUM, CONCATENATION, PRODUCT, POWER, LEVELS };

static const char *accept_operator(jinja_parser *p, int level)
{
    static const char *const operators[LEVELS][8] = {
        [OR] = {"or"},
        [AND] = {"and"},
        [COMPARISON] = {"==", "!=", "<", "<=", ">", ">=", "in"},
        [SUM] = {"+", "-"},
        [CONCATENATION] = {"~"},
        [PRODUCT] = {"*", "/", "//", "%"},
        [POWER] = {"**"},
    };
    if (level == COMPARISON && is_at(p->next, "not") && is_at(p->next + 1, "in")) {
        p->next += 2;
        return "not in";
    }
    for (const char *const *name = operators[level]; *name; name++)
        if (yk_jinja_accept(p, *name))
            return *name;
    return NULL;
}

static jinja_node *operation(jinja_parser *p, int level)
{
    if (level == LEVELS)
        return filtered(p);
    if (level == NOT && yk_jinja_accept(p, "not")) {
        jinja_node *operand = yk_jinja_descend(p) ? operation(p, NOT) : NULL;
        p->depth--;
        return yk_jinja_node(p, N_UNARY, "not", operand, NULL);
    }
    jinja_node *node = operation(p, level + 1), *previous = NULL;
    for (const char *name; (name = accept_operator(p, level));) {
        jinja_node *right = operation(p, level + 1);
        /* a < b < c means a < b and b < c. */
        jinja_node *joined = yk_jinja_node(p, N_BINARY, name, previous ? previous : node, right);
        node = previous ? yk_jinja_node(p, N_BINARY, "and", node, joined) : joined;
        previous = level == COMPARISON ? right : NULL;
    }
    return node;
}

jinja_node *yk_jinja_unconditional(jinja_parser *p)
{
    return operation(p, OR);
}

jinja_node *yk_jinja_expression(jinja_parser *p)
{
    jinja_node *node = yk_jinja_descend(p) ? operation(p, OR) : &p->spare;
    while (yk_jinja_accept(p, "if")) {
        node = yk_jinja_node(p, N_CHOICE, NULL, operation(p, OR), node);
        if (yk_jinja_accept(p, "else"))
            yk_jinja_add_child(p, node, yk_jinja_expression(p));
    }
    p->depth--;
    return node;
}

jinja_node *yk_jinja_expressions(jinja_parser *p)
{
    jinja_node *first = yk_jinja_expression(p);
    if (!is_at(p->next, ","))
        return first;
    jinja_node *tuple = yk_jinja_node(p, N_TUPLE, NULL, first, NULL);
    while (yk_jinja_accept(p, ",") && !is_at(p->next, ")") && p->next->kind != J_CLOSE)
        yk_jinja_add_child(p, tuple, yk_jinja_expression(p));
    return tuple;
}
