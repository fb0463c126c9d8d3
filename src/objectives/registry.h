/* The registry of objectives: one line for each. The first that has a head is that head's default.
 */
#ifndef YK_OBJECTIVES_REGISTRY_H
#define YK_OBJECTIVES_REGISTRY_H

#include "objectives/objective.h"

#define YK_OBJECTIVES(X)      \
    X(yk_causal_lm)           \
    X(yk_masked_lm)           \
    X(yk_seq2seq_lm)          \
    X(yk_sequence_classifier) \
    X(yk_token_classifier)

#define YK_DECLARE_OBJECTIVE(objective) extern const yk_objective objective;
YK_OBJECTIVES(YK_DECLARE_OBJECTIVE)

#endif
