yoke_layer(objectives yk_models yk_comm PkgConfig::utf8proc)
