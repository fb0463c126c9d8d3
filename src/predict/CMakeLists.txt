yoke_layer(predict yk_data yk_generate)
