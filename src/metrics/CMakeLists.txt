yoke_layer(metrics yk_base PkgConfig::utf8proc)
