#include "predict/describe.h"

#include <math.h>

static json_t *name_of(const yoke_config *config, int32_t class)
{
    return json_incref(json_array_get(config->labels, (size_t) class));
}

static json_t *probability_of(const float *logits, int32_t count, int32_t best)
{
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - logits[best]);
    return yk_json_number(1 / sum);
}

/* A new list under `key`; NULL if memory ran out, which then fails the first push. */
static json_t *list_under(json_t *out, const char *key)
{
    return yk_json_put(out, key, json_array()) ? NULL : json_object_get(out, key);
}

static int describe_row(const yk_outcome *o, json_t *out)
{
    const yoke_config *config = o->config;
    int32_t count = yoke_config_label_count(config), best = yk_best_class(o->logits, count);
    if (config->loss == YK_SQUARED_ERROR && count == 1)
        return yk_json_put(out, "prediction", yk_json_number(o->logits[0]));
    if (config->loss == YK_CROSS_ENTROPY) {
        YK_TRY(yk_json_put(out, "prediction", name_of(config, best)));
        YK_TRY(yk_json_put(out, "score", probability_of(o->logits, count, best)));
    }
    json_t *chosen = config->loss == YK_LOGISTIC_LOSS ? list_under(out, "prediction") : NULL;
    json_t *all = list_under(out, config->loss == YK_SQUARED_ERROR ? "prediction" : "logits");
    for (int32_t i = 0; i < count; i++) {
        YK_TRY(yk_json_push(all, yk_json_number(o->logits[i])));
        if (config->loss == YK_LOGISTIC_LOSS && o->logits[i] > 0)
            YK_TRY(yk_json_push(chosen, name_of(config, i)));
    }
    return YOKE_OK;
}

static bool is_target(yk_row row, int32_t token)
{
    return !row.labels || row.labels[token] != YOKE_NO_LABEL;
}

static int pad_with_nulls(json_t *list, size_t size)
{
    while (json_array_size(list) < size)
        YK_TRY(yk_json_push(list, json_null()));
    return YOKE_OK;
}

/* A word that was cut off, or that makes no token, gets null. */
static int describe_words(const yk_outcome *o, json_t *out)
{
    int32_t count = yoke_config_label_count(o->config);
    json_t *labels = list_under(out, "prediction"), *scores = list_under(out, "scores");
    const float *logits = o->logits;
    for (int32_t token = 0; token <= o->row.length; token++) {
        bool is_end = token == o->row.length;
        if (!is_end && !is_target(o->row, token))
            continue;
        size_t word = is_end     ? json_array_size(o->words)
                      : o->words ? (size_t)o->row.labels[token]
                                 : 0;
        YK_TRY(pad_with_nulls(labels, word));
        YK_TRY(pad_with_nulls(scores, word));
        if (is_end || !logits)
            break;
        int32_t best = yk_best_class(logits, count);
        YK_TRY(yk_json_push(labels, name_of(o->config, best)));
        YK_TRY(yk_json_push(scores, probability_of(logits, count, best)));
        logits += o->stride;
    }
    return o->words ? yk_json_put(out, "words", json_incref(o->words)) : YOKE_OK;
}

static int put_decoded(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count,
                       json_t *out)
{
    YK_AUTO_FREE char *text = NULL;
    size_t size = 0;
    if (tokenizer)
        YK_TRY(yoke_tokenizer_decode(tokenizer, ids, count, true, &text, &size));
    return yk_json_put(out, "prediction", text ? json_stringn(text, size) : json_null());
}

static int describe_masks(const yk_outcome *o, json_t *out)
{
    int32_t count = o->config->shape.vocab_size;
    YK_AUTO_FREE int32_t *filled = yk_alloc(o->row.length, sizeof *filled);
    if (!filled)
        return YOKE_ENOMEM;
    json_t *ids = list_under(out, "ids"), *scores = list_under(out, "scores");
    const float *logits = o->logits;
    for (int32_t token = 0; token < o->row.length; token++) {
        filled[token] = o->row.ids[token];
        if (!logits || !is_target(o->row, token))
            continue;
        filled[token] = yk_best_class(logits, count);
        YK_TRY(yk_json_push(ids, json_integer(filled[token])));
        YK_TRY(yk_json_push(scores, probability_of(logits, count, filled[token])));
        logits += o->stride;
    }
    return put_decoded(o->tokenizer, filled, (size_t)o->row.length, out);
}

int yk_describe_logits(const yk_outcome *outcome, json_t *out)
{
    yk_head head = outcome->config->head;
    YK_TRY(yk_json_put(out, "prediction", json_null()));
    if (head == YK_ROW_LABELS)
        return outcome->logits ? describe_row(outcome, out) : YOKE_OK;
    return head == YK_TOKEN_LABELS ? describe_words(outcome, out) : describe_masks(outcome, out);
}

int yk_describe_text(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count, json_t *out)
{
    YK_TRY(put_decoded(tokenizer, ids, count, out));
    json_t *list = list_under(out, "ids");
    for (size_t i = 0; i < count; i++)
        YK_TRY(yk_json_push(list, json_integer(ids[i])));
    return YOKE_OK;
}
