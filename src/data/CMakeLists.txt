yoke_layer(data yk_models yk_tokenizer)
file(GLOB tasks CONFIGURE_DEPENDS tasks/*.c)
target_sources(yk_data PRIVATE ${tasks})
