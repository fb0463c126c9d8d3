#include "models/head_kinds.h"

const yk_head_kind yk_head_kinds[YK_HEAD_COUNT] = {
    [YK_NEXT_TOKENS] = {.task = "clm",
                        .auto_class = "AutoModelForCausalLM",
                        .peft_task_type = "CAUSAL_LM",
                        .generates = true},
    [YK_MASKED_TOKENS] = {.task = "mlm", .auto_class = "AutoModelForMaskedLM"},
    [YK_TARGET_TOKENS] = {.task = "seq2seq",
                          .auto_class = "AutoModelForSeq2SeqLM",
                          .peft_task_type = "SEQ_2_SEQ_LM",
                          .generates = true},
    [YK_ROW_LABELS] = {.task = "classification",
                       .auto_class = "AutoModelForSequenceClassification",
                       .peft_task_type = "SEQ_CLS",
                       .is_classifier = true},
    [YK_TOKEN_LABELS] = {.task = "token-classification",
                         .auto_class = "AutoModelForTokenClassification",
                         .peft_task_type = "TOKEN_CLS",
                         .is_classifier = true},
};
