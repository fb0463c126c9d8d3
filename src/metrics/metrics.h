/* Running totals for the metrics of evaluation. None grows with the size of the set. */
#ifndef YK_METRICS_METRICS_H
#define YK_METRICS_METRICS_H

#include "base/json.h"
#include "base/memory.h"

typedef struct {
    int64_t right, predicted, actual;
} yk_tally;

/* Each is 0 where it has nothing to divide by. */
double yk_precision(yk_tally tally);
double yk_recall(yk_tally tally);
double yk_f1(yk_tally tally);

/* The mean over the classes that occur or are predicted. */
double yk_macro_f1(const yk_tally *by_class, size_t classes);

/* Pairs of a prediction and its label, summed about their running means. */
typedef struct {
    double count, means[2], spreads[2], joint, squared_error;
} yk_agreement;

void yk_agreement_add(yk_agreement *agreement, double predicted, double actual);
void yk_agreement_merge(yk_agreement *agreement, const yk_agreement *other);
double yk_pearson(const yk_agreement *agreement);

/* Whether the names are tags of spans: "O", "B-PER", "I-PER" and so on, E and S included. */
bool yk_are_span_tags(const json_t *names);

/* Counts the spans of one row as conlleval does. One is right if its type and both ends are. */
void yk_tally_spans(yk_tally *tally, const json_t *names, const int32_t *predicted,
                    const int32_t *actual, size_t count);

/* The F-measure of the longest common subsequence of two UTF-8 texts' words. Words are runs of
 * letters and digits in lower case, or single ideographs, and are not stemmed. */
int yk_rouge_l(const char *predicted, const char *actual, double *score);

#endif
