find_package(nlohmann_json REQUIRED)

reprise_add_layer(api PUBLIC reprise_pipeline PRIVATE nlohmann_json::nlohmann_json)
