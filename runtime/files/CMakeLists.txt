pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
target_link_libraries(xrun_objects PUBLIC PkgConfig::JANSSON)
target_sources(xrun_objects PRIVATE nvfp4_checkpoint.c safetensors.c safetensors_header.c)
