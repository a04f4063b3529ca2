# Makes the target `onnxruntime`: ONNX Runtime's headers, and the name of the library that is loaded on first use.
set(REPRISE_ONNXRUNTIME_ROOT "" CACHE PATH "An installed ONNX Runtime, 1.20 or later, in place of the pinned package")

function(reprise_fetch_onnxruntime result)
  set(folder ${PROJECT_BINARY_DIR}/_deps/onnxruntime-1.20.1)
  set(${result} ${folder} PARENT_SCOPE)
  if(EXISTS ${folder}.unpacked)
    return()
  endif()
  set(advice "Configure with -DREPRISE_ONNXRUNTIME_ROOT=FOLDER, or with -DREPRISE_BUILD_ONNX=OFF for no speech output.")

  set(name onnxruntime-cpp-1.20.1-h641f3bf_0_cpu)
  reprise_download(https://conda.anaconda.org/conda-forge/linux-64/${name}.conda
                   7f922be30f5aa09c14ca836f69dc31114d20fbcc44271eb7b4ee4a73c3693541 ${folder}.conda "${advice}")
  file(ARCHIVE_EXTRACT INPUT ${folder}.conda DESTINATION ${folder})
  file(ARCHIVE_EXTRACT INPUT ${folder}/pkg-${name}.tar.zst DESTINATION ${folder})

  # The headers serve every processor. For Arm, the library is the one in its makers' wheel, which has no headers.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(url https://files.pythonhosted.org/packages/a5/da/c44bf9bd66cd6d9018a921f053f28d819445c4d84b4dd4777271b0fe52a2)
    reprise_download(${url}/onnxruntime-1.20.1-cp311-cp311-manylinux_2_27_aarch64.manylinux_2_28_aarch64.whl
                     f6243e34d74423bdd1edf0ae9596dd61023b260f546ee17d701723915f06a9f7 ${folder}.whl "${advice}")
    file(ARCHIVE_EXTRACT INPUT ${folder}.whl DESTINATION ${folder} PATTERNS onnxruntime/capi/libonnxruntime.so*)
    file(RENAME ${folder}/onnxruntime/capi/libonnxruntime.so.1.20.1 ${folder}/lib/libonnxruntime.so.1.20.1)
  endif()
  file(TOUCH ${folder}.unpacked)
endfunction()

function(reprise_add_onnxruntime)
  set(root ${REPRISE_ONNXRUNTIME_ROOT})
  if(NOT root)
    reprise_fetch_onnxruntime(root)
  endif()
  find_path(headers onnxruntime_cxx_api.h PATHS ${root}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session
            NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  add_library(onnxruntime INTERFACE)
  target_include_directories(onnxruntime SYSTEM INTERFACE ${headers})
  if(REPRISE_ONNXRUNTIME_ROOT)
    set_target_properties(onnxruntime PROPERTIES REPRISE_LIBRARY ${root}/lib/libonnxruntime.so.1)
    return()
  endif()

  # The download is found through a program's run path. An installed program must not look in a build folder, which
  # somebody else may have made since.
  set_target_properties(onnxruntime PROPERTIES REPRISE_LIBRARY libonnxruntime.so.1.20.1 REPRISE_ROOT ${root})
  target_link_directories(onnxruntime INTERFACE ${root}/lib)
  set(private ${PROJECT_BINARY_DIR}/${REPRISE_PRIVATE_DIR})
  file(MAKE_DIRECTORY ${private})
  file(CREATE_LINK ${root}/lib/libonnxruntime.so.1.20.1 ${private}/libonnxruntime.so.1.20.1 SYMBOLIC)
endfunction()

reprise_add_onnxruntime()
