find_package(nlohmann_json REQUIRED)

reprise_add_layer(api PUBLIC reprise_pipeline PRIVATE reprise_media nlohmann_json::nlohmann_json)
if(REPRISE_BUILD_ONNX)
  set_source_files_properties(pipeline_runners.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_HAS_ONNX)
endif()
