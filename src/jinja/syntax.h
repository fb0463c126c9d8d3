/* A template's tokens and tree. The lexer and the parser keep their first error. */
#ifndef YK_JINJA_SYNTAX_H
#define YK_JINJA_SYNTAX_H

#include <string.h>

#include "jinja/jinja.h"

/* Of expressions, blocks, macro calls and values. */
enum { YK_JINJA_DEPTH = 100 };

typedef enum {
    J_TEXT,
    J_OPEN_OUTPUT,
    J_OPEN_TAG,
    J_CLOSE,
    J_WORD,
    J_SYMBOL,
    J_VALUE,
    J_END
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    json_t *value; /* a string, unless it is a J_VALUE; owned by the template */
} jinja_token;

/* Each kind's comment gives its `name`, if it has one, and its children. */
typedef enum {
    N_LITERAL,
    N_VARIABLE,  /* name */
    N_LIST,      /* items */
    N_TUPLE,     /* items */
    N_DICT,      /* key, value, ... */
    N_ITEM,      /* the name after a dot, if any: container, key */
    N_SLICE,     /* container, start, stop, step; absent ones are none */
    N_UNARY,     /* operator: operand */
    N_BINARY,    /* operator: left, right */
    N_CHOICE,    /* condition, then, [else]; as a statement too */
    N_CALL,      /* name: arguments */
    N_METHOD,    /* name: subject, arguments */
    N_FILTER,    /* name: subject, arguments */
    N_TEST,      /* name: subject, arguments */
    N_KEYWORD,   /* name: [value]; a named argument, or a macro's parameter */
    N_CAPTURE,   /* body, whose output is the value */
    N_BODY,      /* statements */
    N_OUTPUT,    /* value */
    N_SET,       /* target, value */
    N_FOR,       /* "loop", if its body reads that variable: target, items, condition, body, else */
    N_MACRO,     /* name: parameters, body */
    N_LOOP_JUMP, /* "break" or "continue" */
} jinja_node_kind;

typedef struct jinja_node jinja_node;
struct jinja_node {
    jinja_node_kind kind;
    int line;
    const char *name;
    json_t *value;
    YK_LIST(jinja_node *) children;
};

struct yk_jinja {
    json_t *values; /* an array that owns every token's value */
    YK_LIST(jinja_token) tokens;
    YK_LIST(jinja_node *) nodes;
    const jinja_node *root;
    struct tm now;
};

int yk_jinja_lex(yk_jinja *template, const char *source);

typedef struct {
    yk_jinja *template;
    const jinja_token *next; /* stays at J_END, where an error puts it too */
    int status, depth;
    jinja_node spare; /* stands in for a node that could not be made */
} jinja_parser;

void yk_jinja_parser_fail(jinja_parser *p, int code, const char *format, ...) YK_PRINTF(3, 4);

/* Counts a level of nesting; the caller takes it off again. False if there are too many. */
bool yk_jinja_descend(jinja_parser *p);

/* Either child may be NULL. */
jinja_node *yk_jinja_node(jinja_parser *p, jinja_node_kind kind, const char *name,
                          jinja_node *first, jinja_node *second);
void yk_jinja_add_child(jinja_parser *p, jinja_node *parent, jinja_node *child);
jinja_node *yk_jinja_literal(jinja_parser *p, json_t *value);

/* Each takes the next token if it is that word or symbol; the second fails if it is not. */
bool yk_jinja_accept(jinja_parser *p, const char *text);
void yk_jinja_expect(jinja_parser *p, const char *text);
const char *yk_jinja_expect_name(jinja_parser *p);
void yk_jinja_unexpected(jinja_parser *p, const char *wanted);

/* The second stops before an `if`; the third takes a bare tuple too. */
jinja_node *yk_jinja_expression(jinja_parser *p);
jinja_node *yk_jinja_unconditional(jinja_parser *p);
jinja_node *yk_jinja_expressions(jinja_parser *p);

/* Applies `name(arguments)` to `subject`, as after a bar. */
jinja_node *yk_jinja_filter(jinja_parser *p, jinja_node *subject);

#endif
