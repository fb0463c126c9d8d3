yoke_layer(models yk_autograd yk_tokenizer yk_weights)
file(GLOB families CONFIGURE_DEPENDS families/*.c)
target_sources(yk_models PRIVATE ${families})
