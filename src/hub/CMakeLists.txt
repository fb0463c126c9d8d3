yoke_layer(hub yk_options yk_net PkgConfig::crypto PkgConfig::zlib)
