yoke_layer(models yk_autograd yk_tokenizer)
file(GLOB families CONFIGURE_DEPENDS families/*.c decoder/*.c)
target_sources(yk_models PRIVATE ${families})
