yoke_layer(weights yk_objectives yk_parallel PkgConfig::pcre2)
