yoke_layer(generate yk_models yk_tokenizer)
