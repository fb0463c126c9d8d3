#include "train/scores.h"

int yk_scores_add_micro_batch(yk_scores *scores, const yk_executor *executor,
                              const yk_tensor *logits)
{
    /* The packer's own arrays still hold the micro-batch. */
    const yk_targets *targets = &executor->packer.batch.targets;
    int64_t count = logits->rows.count;
    YK_TRY(yk_list_reserve(&scores->logits, count * logits->cols));
    YK_TRY(yk_executor_read_logits(executor, logits, 0, count, scores->logits.items));
    return yk_scores_add_targets(scores,
                                 &(yk_scored_targets){.count = count,
                                                      .logits = scores->logits.items,
                                                      .stride = logits->cols,
                                                      .labels = targets->labels,
                                                      .places = targets->tokens.size.places});
}
