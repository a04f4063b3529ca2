if(NOT REPRISE_BUILD_ONNX)
  return()
endif()
find_package(nlohmann_json REQUIRED)
reprise_add_tests(piper reprise_api reprise_pipeline)

add_executable(assistant ${PROJECT_SOURCE_DIR}/examples/assistant.cpp)
target_link_libraries(assistant PRIVATE reprise::reprise nlohmann_json::nlohmann_json)
reprise_add_python_tests(piper Piper)
