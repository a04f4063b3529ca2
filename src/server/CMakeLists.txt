find_package(nlohmann_json REQUIRED)

reprise_add_layer(server PUBLIC reprise_api PRIVATE nlohmann_json::nlohmann_json)
