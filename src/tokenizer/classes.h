/* Each replaces the stages of the spec as one class of `transformers` does in code. Most keep only
 * the vocabulary of tokenizer.json, and build the other stages themselves. */
#ifndef YK_TOKENIZER_CLASSES_H
#define YK_TOKENIZER_CLASSES_H

#include "tokenizer/files.h"

int yk_rebuild_bert(yk_tokenizer_files *files);
int yk_rebuild_camembert(yk_tokenizer_files *files);
int yk_rebuild_code_llama(yk_tokenizer_files *files);
int yk_rebuild_deberta_v2(yk_tokenizer_files *files);
int yk_rebuild_gemma(yk_tokenizer_files *files);
int yk_rebuild_gpt2(yk_tokenizer_files *files);
int yk_rebuild_gpt_neox(yk_tokenizer_files *files);
int yk_rebuild_llama(yk_tokenizer_files *files);
int yk_rebuild_nllb(yk_tokenizer_files *files);
int yk_rebuild_qwen2(yk_tokenizer_files *files);
int yk_rebuild_qwen3_5(yk_tokenizer_files *files);
int yk_rebuild_t5(yk_tokenizer_files *files);
int yk_rebuild_xlm_roberta(yk_tokenizer_files *files);

/* Applies the config's "fix_mistral_regex", whatever the class. */
int yk_fix_mistral_words(yk_tokenizer_files *files);

#endif
