#include "data/packing.h"

#include <math.h>

static int check_range(const int32_t *ids, size_t count, const yoke_config *config, bool are_labels)
{
    int32_t vocab_size = config->shape.vocab_size;
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= vocab_size || (ids[i] < 0 && !(are_labels && ids[i] == YOKE_NO_LABEL)))
            return yk_fail(YOKE_EINVALID,
                           "%s %d is outside the model's vocabulary, which runs from 0 to %d; use "
                           "the model's own tokenizer%s",
                           are_labels ? "label" : "token id", ids[i], vocab_size - 1,
                           are_labels ? ", and -100 for no label" : "");
    return YOKE_OK;
}

int yk_check_ids(const int32_t *ids, size_t count, const yoke_config *config)
{
    return check_range(ids, count, config, false);
}

int yk_check_input(yk_row row, const yoke_config *config)
{
    const yk_model_shape *shape = &config->shape;
    if (row.length > shape->max_length)
        return yk_fail(YOKE_EINVALID,
                       "the row has %d tokens, and the model takes at most %d; shorten or split it",
                       row.length, shape->max_length);
    for (int32_t i = 0; row.types && shape->type_count && i < row.length; i++)
        if (row.types[i] < 0 || row.types[i] >= shape->type_count)
            return yk_fail(YOKE_EINVALID,
                           "token type %d is not among the model's %d; use its own tokenizer",
                           row.types[i], shape->type_count);
    return yk_check_ids(row.ids, (size_t)row.length, config);
}

static int check_classes(yk_row row, const yoke_config *config)
{
    int32_t classes = yoke_config_label_count(config);
    for (int32_t i = 0; i < row.label_count; i++) {
        float value;
        memcpy(&value, &row.labels[i], sizeof value);
        if (row.has_values && !isfinite(value))
            return yk_fail(YOKE_EINVALID, "a label is %g; it must be finite in fp32", value);
        if (!row.has_values && row.labels[i] != YOKE_NO_LABEL &&
            (row.labels[i] < 0 || row.labels[i] >= classes))
            return yk_fail(YOKE_EINVALID, "label %d is not among the model's %d; use -100 for none",
                           row.labels[i], classes);
    }
    return YOKE_OK;
}

int yk_check_row(yk_row row, const yoke_config *config, yk_head head)
{
    YK_TRY(yk_check_input(row, config));
    if (!row.labels)
        return YOKE_OK;
    bool wants_values = head == YK_ROW_LABELS && config->loss != YK_CROSS_ENTROPY;
    if (row.has_values != wants_values ||
        (head == YK_ROW_LABELS && row.label_count != yk_label_words(config)))
        return yk_fail(
            YOKE_EINVALID,
            "the model takes %s as a row's labels; check its config's num_labels and problem_type",
            wants_values            ? "a number for each output"
            : head == YK_ROW_LABELS ? "one class"
                                    : "whole numbers");
    if (head != YK_ROW_LABELS && head != YK_TARGET_TOKENS && row.label_count != row.length)
        return yk_fail_label_count((size_t)row.length, (size_t)row.label_count);
    return yk_has_labels(head) ? check_classes(row, config)
                               : check_range(row.labels, (size_t)row.label_count, config, true);
}

/* The label for each token that a pass may compute. Under clm, that is the next token's. */
typedef struct {
    const int32_t *labels; /* NULL if every token is a target */
    int32_t count;
} token_labels;

static token_labels labels_by_token(yk_head head, yk_row row, bool predicts)
{
    if (row.wants_all)
        return (token_labels){NULL, head == YK_TARGET_TOKENS ? row.label_count : row.length};
    if (head == YK_NEXT_TOKENS)
        return row.length ? (token_labels){(row.labels ? row.labels : row.ids) + 1, row.length - 1}
                          : (token_labels){0};
    return (token_labels){row.labels, row.labels ? row.label_count : predicts ? row.length : 0};
}

/* Where a row's one label is predicted: at the first token, or where a decoder has seen it all. */
static int32_t pooled_token(const yk_model_shape *shape, yk_row row)
{
    if (!shape->is_causal && !shape->encoder_blocks)
        return 0;
    for (int32_t i = row.length - 1; i >= 0; i--)
        if (shape->is_causal ? row.ids[i] != shape->pad_id : row.ids[i] == shape->eos_id)
            return i;
    return shape->is_causal ? 0 : row.length - 1;
}

yk_batch_size yk_row_size(const yoke_config *config, yk_row row, bool predicts)
{
    const yk_model_shape *shape = &config->shape;
    int64_t targets = 0, end = 0;
    if (config->head == YK_ROW_LABELS) {
        targets = predicts || row.wants_all ||
                  (row.labels && (row.has_values || row.labels[0] != YOKE_NO_LABEL));
        end = pooled_token(shape, row) + 1;
    } else {
        token_labels own = labels_by_token(config->head, row, predicts);
        bool are_all_labels = !own.labels || (config->head == YK_NEXT_TOKENS && !row.labels);
        if (are_all_labels)
            targets = end = own.count;
        for (int32_t i = 0; !are_all_labels && i < own.count; i++) {
            if (own.labels[i] != YOKE_NO_LABEL) {
                targets++;
                end = i + 1;
            }
        }
    }
    if (targets == 0 || row.length == 0)
        return (yk_batch_size){0};
    /* In a decoder, tokens after the last target could not change it. */
    int64_t tokens = shape->is_causal ? end : row.length, decoded = shape->encoder_blocks ? end : 0;
    return (yk_batch_size){1, tokens, decoded, targets, tokens, decoded};
}

void yk_pack_row(yk_packer *packer, yk_row row, int32_t place, bool predicts)
{
    const yoke_config *config = packer->config;
    yk_batch_size load = yk_row_size(config, row, predicts);
    predicts |= row.wants_all;
    int32_t start = yk_packer_add_input(packer, (yk_packed_row){.ids = row.ids,
                                                                .types = row.types,
                                                                .count = (int32_t)load.tokens,
                                                                .place = place});
    if (load.decoder_tokens) {
        yk_packed_row shifted = {.ids = config->head == YK_ROW_LABELS ? row.ids : row.labels,
                                 .count = (int32_t)load.decoder_tokens,
                                 .place = place,
                                 .is_shifted = true};
        start = yk_packer_add_decoder(packer, shifted, start, row.length);
    }
    if (config->head == YK_ROW_LABELS) {
        yk_packer_add_target(packer, start + pooled_token(&config->shape, row),
                             predicts ? NULL : row.labels);
        return;
    }
    token_labels own = labels_by_token(config->head, row, predicts);
    for (int32_t i = 0; i < own.count; i++)
        if (!own.labels || own.labels[i] != YOKE_NO_LABEL)
            yk_packer_add_target(packer, start + i, predicts ? NULL : own.labels + i);
}

int64_t yk_row_tokens(const yoke_config *config, yk_row row)
{
    return row.length +
           (config->head == YK_TARGET_TOKENS ? yk_row_size(config, row, false).decoder_tokens : 0);
}
