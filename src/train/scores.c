#include "train/scores.h"

#include "predict/describe.h"

static void add_class(yk_scores *scores, int32_t predicted, int32_t actual)
{
    scores->count++;
    scores->right += predicted == actual;
    scores->by_class[actual].right += predicted == actual;
    scores->by_class[actual].actual++;
    scores->by_class[predicted].predicted++;
}

static void add_flag(yk_tally *tally, bool is_predicted, bool is_there)
{
    tally->right += is_predicted && is_there;
    tally->predicted += is_predicted;
    tally->actual += is_there;
}

static void add_values(yk_scores *scores, const float *logits, const int32_t *labels, int32_t count)
{
    bool all_right = true;
    for (int32_t i = 0; i < count; i++) {
        float actual;
        memcpy(&actual, labels + i, sizeof actual);
        bool is_predicted = logits[i] > 0, is_there = actual > 0.5f;
        yk_agreement_add(&scores->agreement, logits[i], actual);
        add_flag(&scores->pooled, is_predicted, is_there);
        add_flag(&scores->by_class[i], is_predicted, is_there);
        all_right &= is_predicted == is_there;
    }
    scores->count++;
    scores->right += all_right;
}

static bool has_spans(const yoke_config *config)
{
    return config->head == YK_TOKEN_LABELS && yk_are_span_tags(config->labels);
}

static int make_tallies(yk_scores *scores)
{
    if (!scores->by_class)
        scores->by_class = yk_alloc(yoke_config_label_count(scores->config) + 1, sizeof(yk_tally));
    return scores->by_class ? YOKE_OK : YOKE_ENOMEM;
}

int yk_scores_add_micro_batch(yk_scores *scores, const yk_executor *executor,
                              const yk_tensor *logits)
{
    /* The packer's own arrays still hold the pass. */
    const yk_targets *targets = &executor->packer.batch.targets;
    const int32_t *labels = targets->labels, *places = targets->tokens.size.places;
    int32_t classes = yoke_config_label_count(scores->config);
    int64_t count = logits->rows.count;
    YK_TRY(make_tallies(scores));
    YK_TRY(yk_list_reserve(&scores->logits, count * logits->cols));
    YK_TRY(yk_list_reserve(&scores->classes, count));
    YK_TRY(yk_executor_read_logits(executor, logits, 0, count, scores->logits.items));
    bool counts_spans = has_spans(scores->config);
    for (int64_t i = 0, first = 0; i < count; i++) {
        const float *own = scores->logits.items + i * logits->cols;
        if (scores->config->loss != YK_CROSS_ENTROPY) {
            add_values(scores, own, labels + i * classes, classes);
            continue;
        }
        add_class(scores, scores->classes.items[i] = yk_best_class(own, classes), labels[i]);
        if (counts_spans && (i + 1 == count || places[i + 1] != places[i])) {
            yk_tally_spans(&scores->pooled, scores->config->labels, scores->classes.items + first,
                           labels + first, (size_t)(i + 1 - first));
            first = i + 1;
        }
    }
    return YOKE_OK;
}

static const char *stripped(char *text)
{
    const char *spaces = " \t\r\n";
    for (size_t size = strlen(text); size > 0 && strchr(spaces, text[size - 1]);)
        text[--size] = '\0';
    return text + strspn(text, spaces);
}

int yk_scores_add_text(yk_scores *scores, const yoke_tokenizer *tokenizer, const int32_t *ids,
                       size_t count, yk_row row)
{
    YK_AUTO_FREE char *predicted = NULL, *actual = NULL;
    double rouge = 0;
    YK_TRY(yoke_tokenizer_decode(tokenizer, ids, count, true, &predicted, NULL));
    if (!row.note)
        YK_TRY(yoke_tokenizer_decode(tokenizer, row.labels, (size_t)row.label_count, true, &actual,
                                     NULL));
    else if (!(actual = yk_format("%s", row.note)))
        return YOKE_ENOMEM;
    YK_TRY(yk_rouge_l(predicted, actual, &rouge));
    scores->count++;
    scores->right += !strcmp(stripped(predicted), stripped(actual));
    scores->rouge += rouge;
    scores->generated_tokens += (double)count;
    return YOKE_OK;
}

#define TOPIC "joining scores"

static int join_tallies(yk_tally *tallies, size_t count, yk_rank *rank)
{
    YK_AUTO_FREE double(*sums)[3] = yk_alloc(count, sizeof *sums);
    if (!sums)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < count; i++) {
        sums[i][0] = (double)tallies[i].right;
        sums[i][1] = (double)tallies[i].predicted;
        sums[i][2] = (double)tallies[i].actual;
    }
    YK_TRY(yk_sum_over_ranks(rank, TOPIC, *sums, 3 * count));
    for (size_t i = 0; i < count; i++)
        tallies[i] = (yk_tally){(int64_t)sums[i][0], (int64_t)sums[i][1], (int64_t)sums[i][2]};
    return YOKE_OK;
}

int yk_scores_join(yk_scores *scores, yk_rank *rank)
{
    double sums[] = {(double)scores->count, (double)scores->right, scores->rouge,
                     scores->generated_tokens};
    YK_AUTO_FREE yk_agreement *all = yk_alloc((size_t)rank->count, sizeof *all);
    YK_TRY(all ? make_tallies(scores) : YOKE_ENOMEM);
    YK_TRY(yk_sum_over_ranks(rank, TOPIC, sums, YK_COUNT(sums)));
    YK_TRY(yk_share(rank, yk_everyone(rank), TOPIC, &scores->agreement, sizeof *all, all));
    scores->count = (int64_t)sums[0];
    scores->right = (int64_t)sums[1];
    scores->rouge = sums[2];
    scores->generated_tokens = sums[3];
    scores->agreement = all[0];
    for (int i = 1; i < rank->count; i++)
        yk_agreement_merge(&scores->agreement, &all[i]);
    YK_TRY(join_tallies(&scores->pooled, 1, rank));
    return join_tallies(scores->by_class, (size_t)yoke_config_label_count(scores->config) + 1,
                        rank);
}

size_t yk_scores_list(const yk_scores *scores, yoke_metric out[YK_MOST_METRICS])
{
    const yoke_config *config = scores->config;
    double count = (double)scores->count, accuracy = (double)scores->right / count;
    int32_t classes = yoke_config_label_count(config);
    size_t listed = 0;
    if (scores->count == 0)
        return 0;
    if (config->head == YK_TARGET_TOKENS) {
        out[listed++] = (yoke_metric){"eval_exact_match", accuracy};
        out[listed++] = (yoke_metric){"eval_rougeL", scores->rouge / count};
        out[listed++] = (yoke_metric){"eval_gen_len", scores->generated_tokens / count};
    } else if (config->loss == YK_SQUARED_ERROR) {
        out[listed++] =
            (yoke_metric){"eval_mse", scores->agreement.squared_error / scores->agreement.count};
        out[listed++] = (yoke_metric){"eval_pearson", yk_pearson(&scores->agreement)};
    } else if (config->loss == YK_LOGISTIC_LOSS || has_spans(config) ||
               (config->head == YK_ROW_LABELS && classes == 2)) {
        yk_tally tally = config->loss == YK_LOGISTIC_LOSS || has_spans(config)
                             ? scores->pooled
                             : scores->by_class[scores->positive_class];
        out[listed++] = (yoke_metric){"eval_accuracy", accuracy};
        out[listed++] = (yoke_metric){"eval_f1", yk_f1(tally)};
        out[listed++] = (yoke_metric){"eval_precision", yk_precision(tally)};
        out[listed++] = (yoke_metric){"eval_recall", yk_recall(tally)};
    } else {
        out[listed++] = (yoke_metric){"eval_accuracy", accuracy};
        out[listed++] = (yoke_metric){"eval_f1", yk_macro_f1(scores->by_class, (size_t)classes)};
    }
    return listed;
}

int yk_scores_by_class(const yk_scores *scores, json_t **results)
{
    const yoke_config *config = scores->config;
    int32_t classes = yoke_config_label_count(config);
    if (scores->count == 0 || classes == 0 || config->loss == YK_SQUARED_ERROR)
        return YOKE_OK;
    json_auto_t *all = json_object(), *by_name = json_object();
    for (int32_t i = 0; i < classes; i++) {
        const yk_tally tally = scores->by_class[i];
        YK_TRY(yk_json_put(by_name, yoke_config_label(config, i),
                           json_pack("{sf sf sf sI}", "precision", yk_precision(tally), "recall",
                                     yk_recall(tally), "f1", yk_f1(tally), "support",
                                     (json_int_t)tally.actual)));
    }
    if (config->head == YK_ROW_LABELS && config->loss == YK_CROSS_ENTROPY && classes == 2)
        YK_TRY(yk_json_put(all, "eval_positive_label",
                           json_string(yoke_config_label(config, scores->positive_class))));
    YK_TRY(yk_json_put(all, "eval_per_class", json_incref(by_name)));
    *results = json_incref(all);
    return YOKE_OK;
}

void yk_scores_release(yk_scores *scores)
{
    free(scores->by_class);
    free(scores->logits.items);
    free(scores->classes.items);
}
