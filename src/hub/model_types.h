/* The registry of model families: one line for each "model_type" of a config.json. It lies below
 * both of its readers, tokenizer/classes.c and models/registry.c. docs/families.md is the guide.
 *
 * X(model type, its yk_family in models/families, the tokenizer class that `AutoTokenizer` gives
 *   it, whether that class overrules the one that the tokenizer's own files name) */
#ifndef YK_HUB_MODEL_TYPES_H
#define YK_HUB_MODEL_TYPES_H

#define YK_MODEL_TYPES(X)                                              \
    X("gpt2", yk_gpt2, "GPT2Tokenizer", false)                         \
    X("llama", yk_llama, "PreTrainedTokenizerFast", false)             \
    X("mistral", yk_mistral, "PreTrainedTokenizerFast", true)          \
    X("ministral3", yk_ministral3, "PreTrainedTokenizerFast", true)    \
    X("granite", yk_granite, "PreTrainedTokenizerFast", true)          \
    X("smollm3", yk_smollm3, "PreTrainedTokenizerFast", false)         \
    X("phi3", yk_phi3, "PreTrainedTokenizerFast", true)                \
    X("gemma", yk_gemma, "GemmaTokenizer", false)                      \
    X("gemma2", yk_gemma2, "GemmaTokenizer", false)                    \
    X("gemma3_text", yk_gemma3_text, "GemmaTokenizer", false)          \
    X("gemma4_text", yk_gemma4_text, "PreTrainedTokenizerFast", false) \
    X("opt", yk_opt, "GPT2Tokenizer", false)                           \
    X("gpt_neox", yk_gpt_neox, "GPTNeoXTokenizer", false)              \
    X("qwen2", yk_qwen2, "Qwen2Tokenizer", true)                       \
    X("qwen3", yk_qwen3, "Qwen2Tokenizer", false)                      \
    X("qwen3_moe", yk_qwen3_moe, "Qwen2Tokenizer", false)              \
    X("qwen3_5_text", yk_qwen3_5_text, "Qwen3_5Tokenizer", false)      \
    X("lfm2", yk_lfm2, "PreTrainedTokenizerFast", false)               \
    X("bert", yk_bert, "BertTokenizer", false)                         \
    X("distilbert", yk_distilbert, "BertTokenizer", false)             \
    X("roberta", yk_roberta, "RobertaTokenizer", false)                \
    X("xlm-roberta", yk_xlm_roberta, "XLMRobertaTokenizer", false)     \
    X("bart", yk_bart, "RobertaTokenizer", false)                      \
    X("marian", yk_marian, "MarianTokenizer", false)                   \
    X("m2m_100", yk_m2m_100, "M2M100Tokenizer", false)                 \
    X("camembert", yk_camembert, "CamembertTokenizer", false)          \
    X("deberta-v2", yk_deberta_v2, "DebertaV2Tokenizer", false)        \
    X("electra", yk_electra, "BertTokenizer", false)                   \
    X("modernbert", yk_modernbert, "PreTrainedTokenizerFast", true)    \
    X("mpnet", yk_mpnet, "MPNetTokenizer", false)                      \
    X("t5", yk_t5, "T5Tokenizer", false)                               \
    X("mt5", yk_mt5, "T5Tokenizer", false)

/* The same for the types that put towers around a text model, with a yk_wrapper of
 * models/wrappers.c in place of the family. */
#define YK_WRAPPER_TYPES(X)                                          \
    X("gemma3", yk_gemma3_wrapper, "GemmaTokenizer", false)          \
    X("gemma4", yk_gemma4_wrapper, "PreTrainedTokenizerFast", false) \
    X("qwen3_5", yk_qwen3_5_wrapper, "Qwen3_5Tokenizer", false)      \
    X("mistral3", yk_mistral3_wrapper, "PreTrainedTokenizerFast", true)

#endif
