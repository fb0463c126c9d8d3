yoke_layer(base PkgConfig::jansson PkgConfig::utf8proc PkgConfig::xxhash OpenMP::OpenMP_C
           Threads::Threads m)
target_compile_definitions(yk_base PUBLIC YK_VERSION="${PROJECT_VERSION}")
