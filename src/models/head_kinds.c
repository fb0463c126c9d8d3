#include "models/head_kinds.h"

const yk_head_kind yk_head_kinds[YK_HEAD_COUNT] = {
    [YK_NEXT_TOKENS] = {.task = "clm", .peft_task_type = "CAUSAL_LM", .generates = true},
    [YK_MASKED_TOKENS] = {.task = "mlm"},
    [YK_TARGET_TOKENS] = {.task = "seq2seq", .peft_task_type = "SEQ_2_SEQ_LM", .generates = true},
    [YK_ROW_LABELS] = {.task = "classification",
                       .peft_task_type = "SEQ_CLS",
                       .is_classifier = true},
    [YK_TOKEN_LABELS] = {.task = "token-classification",
                         .peft_task_type = "TOKEN_CLS",
                         .is_classifier = true},
};
