yoke_layer(jinja yk_base PkgConfig::utf8proc)
