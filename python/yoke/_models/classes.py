"""The classes of `transformers`, each of which only names a task and a family."""

from yoke._models.config import PretrainedConfig
from yoke._models.model import PreTrainedModel


class AutoModel(PreTrainedModel):
    """With the head that its files have."""


class AutoModelForCausalLM(PreTrainedModel):
    task = "clm"


class AutoModelForMaskedLM(PreTrainedModel):
    task = "mlm"


class AutoModelForSeq2SeqLM(PreTrainedModel):
    task = "seq2seq"


class AutoModelForSequenceClassification(PreTrainedModel):
    task = "classification"


class AutoModelForTokenClassification(PreTrainedModel):
    task = "token-classification"


class GPT2Config(PretrainedConfig):
    family = "gpt2"


class GPT2LMHeadModel(AutoModelForCausalLM):
    family = "gpt2"


class GPT2ForSequenceClassification(AutoModelForSequenceClassification):
    family = "gpt2"


class GPT2ForTokenClassification(AutoModelForTokenClassification):
    family = "gpt2"


class LlamaConfig(PretrainedConfig):
    family = "llama"


class LlamaForCausalLM(AutoModelForCausalLM):
    family = "llama"


class LlamaForSequenceClassification(AutoModelForSequenceClassification):
    family = "llama"


class LlamaForTokenClassification(AutoModelForTokenClassification):
    family = "llama"


class MistralConfig(PretrainedConfig):
    family = "mistral"


class MistralForCausalLM(AutoModelForCausalLM):
    family = "mistral"


class MistralForSequenceClassification(AutoModelForSequenceClassification):
    family = "mistral"


class MistralForTokenClassification(AutoModelForTokenClassification):
    family = "mistral"


class Qwen2Config(PretrainedConfig):
    family = "qwen2"


class Qwen2ForCausalLM(AutoModelForCausalLM):
    family = "qwen2"


class Qwen2ForSequenceClassification(AutoModelForSequenceClassification):
    family = "qwen2"


class Qwen2ForTokenClassification(AutoModelForTokenClassification):
    family = "qwen2"


class Qwen3Config(PretrainedConfig):
    family = "qwen3"


class Qwen3ForCausalLM(AutoModelForCausalLM):
    family = "qwen3"


class Qwen3ForSequenceClassification(AutoModelForSequenceClassification):
    family = "qwen3"


class Qwen3ForTokenClassification(AutoModelForTokenClassification):
    family = "qwen3"


class BertConfig(PretrainedConfig):
    family = "bert"


class BertForMaskedLM(AutoModelForMaskedLM):
    family = "bert"


class BertForSequenceClassification(AutoModelForSequenceClassification):
    family = "bert"


class BertForTokenClassification(AutoModelForTokenClassification):
    family = "bert"


class DistilBertConfig(PretrainedConfig):
    family = "distilbert"


class DistilBertForMaskedLM(AutoModelForMaskedLM):
    family = "distilbert"


class DistilBertForSequenceClassification(AutoModelForSequenceClassification):
    family = "distilbert"


class DistilBertForTokenClassification(AutoModelForTokenClassification):
    family = "distilbert"


class RobertaConfig(PretrainedConfig):
    family = "roberta"


class RobertaForMaskedLM(AutoModelForMaskedLM):
    family = "roberta"


class RobertaForSequenceClassification(AutoModelForSequenceClassification):
    family = "roberta"


class RobertaForTokenClassification(AutoModelForTokenClassification):
    family = "roberta"


class XLMRobertaConfig(PretrainedConfig):
    family = "xlm-roberta"


class XLMRobertaForMaskedLM(AutoModelForMaskedLM):
    family = "xlm-roberta"


class XLMRobertaForSequenceClassification(AutoModelForSequenceClassification):
    family = "xlm-roberta"


class XLMRobertaForTokenClassification(AutoModelForTokenClassification):
    family = "xlm-roberta"


class T5Config(PretrainedConfig):
    family = "t5"


class T5ForConditionalGeneration(AutoModelForSeq2SeqLM):
    family = "t5"


class T5ForSequenceClassification(AutoModelForSequenceClassification):
    family = "t5"


class T5ForTokenClassification(AutoModelForTokenClassification):
    family = "t5"


class MT5Config(PretrainedConfig):
    family = "mt5"


class MT5ForConditionalGeneration(AutoModelForSeq2SeqLM):
    family = "mt5"


class MT5ForSequenceClassification(AutoModelForSequenceClassification):
    family = "mt5"


class MT5ForTokenClassification(AutoModelForTokenClassification):
    family = "mt5"
