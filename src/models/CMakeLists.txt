yoke_layer(models yk_autograd yk_comm yk_hub)
file(GLOB families CONFIGURE_DEPENDS families/*.c)
target_sources(yk_models PRIVATE ${families})
