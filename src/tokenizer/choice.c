/* Which class `AutoTokenizer` takes: the one that the files name, or else that of the model type.
 */
#include "hub/model_types.h"
#include "tokenizer/files.h"
#include "tokenizer/stage.h"

typedef struct {
    const char *class;
    bool overrules;    /* the class that the files name */
    const char *types; /* with spaces between them */
} rule;

#define WITH_FAMILY(type, family, class, overrules) {class, overrules, type},
static const rule families[] = {YK_MODEL_TYPES(WITH_FAMILY) YK_WRAPPER_TYPES(WITH_FAMILY)};

/* The types that yoke cannot train, but whose class it has. */
static const rule others[] = {
    {"PreTrainedTokenizerFast", true,
     "EvollaModel arctic aria bigbird_pegasus camembertv2-base canary chameleon chatlm "
     "cohere_asr deepseek_ocr deepseek_ocr2 deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 "
     "deepseek_vl deepseek_vl_hybrid deepseek_vl_v2 ernie4_5 ernie4_5_moe flex_olmo fuyu glm "
     "glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode "
     "granitemoe granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm "
     "internlm2 jamba janus kimi_k25 kimi_linear kosmos-2 llava llava_next mimo_v2_flash "
     "minicpm3 minicpmv minicpmv4_6 minimax_m2 ministral mistral3 mixtral molmo molmo2 nemotron "
     "nvfp4 nystromformer olmo2 olmo3 olmo_hybrid opencua openvla paddleocr_vl pegasus_x "
     "persimmon phi3_v phimoe pix2struct pixtral smolvlm stablelm step3_vl step3p5 umt5 vipllava "
     "vision-encoder-decoder voxtral voxtral_realtime xlm-roberta-xl"},
    {"GPT2Tokenizer", false,
     "blip-2 codegen dbrx emu3 gpt_neo gptj instructblip instructblipvideo jais2 phi "
     "starcoder2"},
    {"BertTokenizer", false,
     "align bark blip bros chinese_clip convbert ernie flava git grounding-dino layoutlm lxmert "
     "megatron-bert mm-grounding-dino mobilebert nezha nomic_bert qdqbert realm retribert "
     "squeezebert tvp vilt visual_bert"},
    {"RobertaTokenizer", false,
     "bridgetower clap data2vec-text florence2 ibert led lilt longformer mega mra mvp "
     "roberta-prelayernorm"},
    {"XLMRobertaTokenizer", false, "jina_embeddings_v3 metaclip_2 trocr xmod"},
    {"T5Tokenizer", false, "musicgen musicgen_melody switch_transformers"},
    {"LlamaTokenizer", false, "idefics idefics2"},
    {"CodeLlamaTokenizer", false, "code_llama"},
    {"Qwen2Tokenizer", false,
     "audioflamingo3 colqwen2 cosmos3_omni fun_asr_nano hunyuan_vl internvl lighton_ocr ovis2 "
     "qianfan_ocr qwen2_5_omni qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3_asr qwen3_next "
     "qwen3_omni_moe qwen3_vl qwen3_vl_moe vibevoice"},
    {"Qwen3_5Tokenizer", false, "qwen3_5 qwen3_5_moe qwen4_exp"},
    {"GemmaTokenizer", false,
     "diffusion_gemma gemma3 gemma3n gemma3n_text recurrent_gemma shieldgemma2 t5gemma zaya"},
    {"GPTNeoXTokenizer", false, "falcon_mamba mamba mamba2 mpt olmo olmoe rwkv xlstm"},
    {"NllbTokenizer", false, "nllb nllb-moe"},
};

static bool has_word(const char *words, yk_text word)
{
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (yk_text_equal(word, (yk_text){words, size}))
            return true;
    }
    return false;
}

/* Any other type takes its tokenizer.json as it is, unless the files name a class. */
static rule rule_for(yk_text type)
{
    for (size_t i = 0; i < YK_COUNT(families); i++)
        if (has_word(families[i].types, type))
            return families[i];
    for (size_t i = 0; i < YK_COUNT(others); i++)
        if (has_word(others[i].types, type))
            return others[i];
    return (rule){.class = "PreTrainedTokenizerFast"};
}

int yk_tokenizer_class_choose(const yk_tokenizer_files *files, const yk_tokenizer_class **class)
{
    const yk_text type = yk_read_text(files->model_config, "model_type", "");
    const rule of_type = rule_for(type);
    *class = type.size ? yk_tokenizer_class_named(of_type.class) : NULL;

    const bool in_own_config = yk_json_field(files->config, "tokenizer_class");
    const yk_text name =
        yk_read_text(in_own_config ? files->config : files->model_config, "tokenizer_class", "");
    if (of_type.overrules || !name.size)
        return YOKE_OK;
    *class = yk_tokenizer_class_named(name.data);
    return *class ? YOKE_OK
                  : yk_fail(YOKE_EUNSUPPORTED,
                            "%s: the tokenizer class \"%.*s\" is not supported; " YK_USE_IDS,
                            in_own_config ? "tokenizer_config.json" : "config.json",
                            YK_QUOTE(name));
}
