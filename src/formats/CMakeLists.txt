find_package(nlohmann_json REQUIRED)
find_package(CURL REQUIRED)
reprise_add_layer(formats PUBLIC reprise_base nlohmann_json::nlohmann_json PRIVATE CURL::libcurl)

# These run over every weight at a model's first load, and rely on the vectoriser.
set_source_files_properties(codec.cpp packed_tensor.cpp quantizer.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-trapping-math")
