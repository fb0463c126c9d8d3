yoke_layer(net yk_base PkgConfig::curl)
