reprise_add_layer(device PUBLIC reprise_program PRIVATE reprise_cpu)

# Tests put their own in the place of either, which works only while it is an object of its own.
set_source_files_properties(gpu.cpp no_gpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(TARGET reprise_cuda_card)
  target_link_libraries(reprise_device PRIVATE reprise_cuda)
  set_source_files_properties(no_gpu.cpp PROPERTIES HEADER_FILE_ONLY ON)
else()
  set_source_files_properties(gpu.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
