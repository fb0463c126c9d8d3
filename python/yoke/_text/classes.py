"""The names that `transformers` has for tokenizers."""

from yoke._text.tokenizer import PreTrainedTokenizerFast

AutoTokenizer = PreTrainedTokenizerFast
PreTrainedTokenizer = PreTrainedTokenizerFast
GPT2Tokenizer = PreTrainedTokenizerFast
GPT2TokenizerFast = PreTrainedTokenizerFast
LlamaTokenizer = PreTrainedTokenizerFast
LlamaTokenizerFast = PreTrainedTokenizerFast
CodeLlamaTokenizer = PreTrainedTokenizerFast
CodeLlamaTokenizerFast = PreTrainedTokenizerFast
Qwen2Tokenizer = PreTrainedTokenizerFast
Qwen2TokenizerFast = PreTrainedTokenizerFast
BertTokenizer = PreTrainedTokenizerFast
BertTokenizerFast = PreTrainedTokenizerFast
DistilBertTokenizer = PreTrainedTokenizerFast
DistilBertTokenizerFast = PreTrainedTokenizerFast
RobertaTokenizer = PreTrainedTokenizerFast
RobertaTokenizerFast = PreTrainedTokenizerFast
XLMRobertaTokenizer = PreTrainedTokenizerFast
XLMRobertaTokenizerFast = PreTrainedTokenizerFast
T5Tokenizer = PreTrainedTokenizerFast
T5TokenizerFast = PreTrainedTokenizerFast
MT5Tokenizer = PreTrainedTokenizerFast
MT5TokenizerFast = PreTrainedTokenizerFast
