# Each instruction set is one source file with its own flags. The program picks among them when it runs.
set(flags_portable "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(isas portable avx2 avx_vnni avx512_vnni)
  set(flags_avx2 -mavx2 -mfma -mf16c)
  set(flags_avx_vnni ${flags_avx2} -mavxvnni)
  set(flags_avx512_vnni ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(isas portable neon_dotprod neon_i8mm)
  set(flags_neon_dotprod -march=armv8.2-a+dotprod)
  set(flags_neon_i8mm ${flags_neon_dotprod}+i8mm)
else()
  set(isas portable)
endif()

reprise_add_layer(cpu PUBLIC reprise_program)

# A set takes a minute to compile under a sanitizer, and races do not depend on it.
if(REPRISE_SANITIZE STREQUAL "thread" AND "avx2" IN_LIST isas)
  set(isas portable avx2)
  target_compile_definitions(reprise_cpu PRIVATE REPRISE_WITHOUT_VNNI)
endif()

file(GLOB all_isas isa/*.cpp)
set_source_files_properties(${all_isas} PROPERTIES HEADER_FILE_ONLY ON)
foreach(isa IN LISTS isas)
  # Optimised in every build: a shared inline function that is left as a call could be linked in with instructions that
  # the processor lacks. GCC takes the intrinsics' deliberately undefined vectors for mistakes.
  set(options ${flags_${isa}} -O2 -fno-math-errno -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  if(isa MATCHES "^neon")
    # GCC would move a tile's loads up until its sums spill.
    list(APPEND options $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  endif()
  set_source_files_properties(isa/${isa}.cpp PROPERTIES HEADER_FILE_ONLY OFF COMPILE_OPTIONS "${options}")
endforeach()
