yoke_layer(tokenizer yk_hub yk_jinja PkgConfig::pcre2 PkgConfig::utf8proc)
