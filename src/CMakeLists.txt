# Includes point one way: server and worker -> wire -> engine -> memory -> base.

# A directory is a component: sources(VARIABLE DIRECTORY...) lists the C files directly in each.
function(sources variable)
  list(TRANSFORM ARGN APPEND /*.c)
  file(GLOB files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

function(recurd_library name)
  sources(files ${ARGN})
  add_library(${name} STATIC ${files})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE recurd_warnings)
endfunction()

recurd_library(recurd_base base)

recurd_library(recurd_memory memory)
target_link_libraries(recurd_memory PUBLIC recurd_base)

recurd_library(recurd_engine engine/ir engine/graph engine/graph/ops engine/graph/ops/*
               engine/compiler engine/compiler/passes engine/runtime engine/runtime/snapshots
               engine/backend/selection engine/backend/selftest engine/backend/executor engine/backend/gpu)
set(cpu_common engine/backend/cpu/backend.c engine/backend/cpu/threads.c)
target_sources(recurd_engine PRIVATE ${cpu_common})
target_link_libraries(recurd_engine
  PUBLIC recurd_memory m
  PRIVATE PkgConfig::JANSSON PkgConfig::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(engine/runtime/step_buffers.c worker/data/device_cache.c
                            PROPERTIES COMPILE_OPTIONS -O3)

# The CPU's arithmetic, once for each instruction set; the back end chooses at run time.
sources(cpu_arithmetic engine/backend/cpu engine/backend/cpu/*)
list(REMOVE_ITEM cpu_arithmetic ${cpu_common})
function(recurd_cpu_arithmetic isa)
  add_library(recurd_cpu_${isa} OBJECT ${cpu_arithmetic})
  target_include_directories(recurd_cpu_${isa} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(recurd_cpu_${isa} PRIVATE recurd_warnings)
  target_compile_definitions(recurd_cpu_${isa} PRIVATE CPU_ISA=${isa})
  target_compile_options(recurd_cpu_${isa} PRIVATE
    -O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math ${ARGN})
  # GCC would not fuse a lone chain of sums, whose bits would then depend on the tile that ran it.
  target_compile_options(recurd_cpu_${isa} PRIVATE
    $<$<C_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>)
  target_sources(recurd_engine PRIVATE $<TARGET_OBJECTS:recurd_cpu_${isa}>)
endfunction()
recurd_cpu_arithmetic(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  recurd_cpu_arithmetic(avx2 -mavx2 -mfma)
  recurd_cpu_arithmetic(avx512 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw
                        -mprefer-vector-width=512)
  # GCC stores 64 aligned bytes at once into frames that this check has moved and aligned to 32.
  if(RECURD_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    target_compile_options(recurd_cpu_avx512 PRIVATE --param=asan-use-after-return=0)
  endif()
endif()

if(TARGET cuda_headers)
  sources(cuda engine/backend/cuda engine/backend/cuda/cudnn engine/backend/cuda/search)
  list(REMOVE_ITEM cuda engine/backend/cuda/absent.c)
  target_sources(recurd_engine PRIVATE ${cuda})
  set_source_files_properties(engine/backend/cuda/fatbin.c PROPERTIES
    COMPILE_DEFINITIONS RECURD_FATBIN="${RECURD_FATBIN}" OBJECT_DEPENDS ${RECURD_FATBIN})
  add_dependencies(recurd_engine fatbin)
  target_link_libraries(recurd_engine PRIVATE cuda_headers)
else()
  target_sources(recurd_engine PRIVATE engine/backend/cuda/absent.c)
endif()

if(TARGET opencl_headers)
  sources(opencl engine/backend/opencl)
  list(REMOVE_ITEM opencl engine/backend/opencl/absent.c)
  target_sources(recurd_engine PRIVATE ${opencl})
  set_source_files_properties(engine/backend/opencl/source.c PROPERTIES
    COMPILE_DEFINITIONS RECURD_OPENCL_SOURCE="${RECURD_OPENCL_SOURCE}"
    OBJECT_DEPENDS ${RECURD_OPENCL_SOURCE})
  add_dependencies(recurd_engine opencl_source)
  target_link_libraries(recurd_engine PRIVATE opencl_headers)
else()
  target_sources(recurd_engine PRIVATE engine/backend/opencl/absent.c)
endif()

sources(program cli cli/backup cli/certificate cli/commands cli/doctor cli/output cli/top
        server server/auth server/config server/http server/jobs server/metrics server/rpc
        server/storage server/system server/transport server/workers wire
        worker worker/data worker/jobs worker/scheduling worker/streams worker/workspaces)
add_executable(recurd main.c ${program})
target_compile_definitions(recurd PRIVATE RECURD_VERSION="${PROJECT_VERSION}")
target_link_libraries(recurd PRIVATE
  recurd_warnings recurd_engine recurd_client grpc_core PkgConfig::CRYPTO PkgConfig::JANSSON
  PkgConfig::SQLITE PkgConfig::SSL PkgConfig::UV PkgConfig::ZLIB)
target_include_directories(recurd PRIVATE ${PROJECT_SOURCE_DIR}/clients)
set_source_files_properties(server/rpc/reflection.c PROPERTIES
  COMPILE_DEFINITIONS RECURD_DESCRIPTORS="${RECURD_DESCRIPTORS}" OBJECT_DEPENDS ${RECURD_DESCRIPTORS})

file(GLOB page_files CONFIGURE_DEPENDS server/http/page/* ${PROJECT_SOURCE_DIR}/third_party/uplot/*)
set_source_files_properties(server/http/page_files.c PROPERTIES
  COMPILE_DEFINITIONS RECURD_ROOT="${PROJECT_SOURCE_DIR}" OBJECT_DEPENDS "${page_files}")

# --http-listen loads libmicrohttpd.so.12 with dlopen, along the program's RPATH, so ldd does not
# list it. A package must depend on it, or bundle MICROHTTPD_LIBRARY and what ldd lists for that.
find_path(MICROHTTPD_INCLUDE_DIR microhttpd.h)
find_library(MICROHTTPD_LIBRARY libmicrohttpd.so.12)
if(MICROHTTPD_INCLUDE_DIR)
  set_source_files_properties(server/http/http.c PROPERTIES
    COMPILE_OPTIONS "-idirafter;${MICROHTTPD_INCLUDE_DIR}")
  target_link_libraries(recurd PRIVATE ${CMAKE_DL_LIBS})
else()
  message(WARNING "libmicrohttpd's header was not found, so --http-listen will be refused.")
endif()
set_target_properties(recurd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
