yoke_layer(hub yk_options PkgConfig::curl PkgConfig::crypto PkgConfig::zlib)
