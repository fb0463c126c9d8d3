yoke_layer(data yk_runtime yk_tokenizer libarchive)
file(GLOB parts CONFIGURE_DEPENDS files/*.c tasks/*.c)
target_sources(yk_data PRIVATE ${parts})
