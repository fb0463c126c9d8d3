"""The parts of `TrainingArguments`: its fields, further keywords, parsing, and native options."""
