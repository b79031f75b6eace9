# The stand-in for NVIDIA's libraries. See README.md. Nothing here is installed.
find_package(Threads REQUIRED)
add_compile_definitions(NVML_NO_UNVERSIONED_FUNC_DEFS)

function(add_standin_library target)
    add_library(${target} SHARED ${ARGN})
    target_include_directories(${target}
        PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    target_link_libraries(${target} PRIVATE cuda_headers recurd_warnings Threads::Threads m)
    # nodelete: counts and sticky errors belong to the process, and outlast a dlclose.
    target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
    set_target_properties(${target} PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/standin
        BUILD_RPATH $ORIGIN
        BUILD_RPATH_USE_ORIGIN ON
        C_VISIBILITY_PRESET default)
    if(NOT target STREQUAL standin_core)
        target_link_libraries(${target} PRIVATE standin_core)
    endif()
endfunction()

add_standin_library(standin_core
    core/arithmetic.c core/calls.c core/capture.c core/cards.c core/memory.c core/objects.c
    core/queue.c core/settings.c)
add_standin_library(standin_cuda
    driver/allocation.c driver/copies.c driver/device.c driver/graphs.c driver/host_kernels.c
    driver/inspect.c driver/modules.c driver/streams.c driver/virtual.c)
add_standin_library(standin_cublas cublas/cublas.c)
add_standin_library(standin_cudnn
    cudnn/cells.c cudnn/descriptors.c cudnn/library.c cudnn/passes.c cudnn/real.c cudnn/rnn.c
    cudnn/spaces.c)
add_standin_library(standin_nvml nvml/nvml.c)
target_link_libraries(standin_cudnn PRIVATE ${CMAKE_DL_LIBS})

# add_standin_part(TARGET SOURCE DEFINITION NAME MAJOR DIRECTORY): one release of a sub-library.
function(add_standin_part target source definition name major directory)
    add_library(${target} SHARED ${source})
    target_compile_definitions(${target} PRIVATE ${definition})
    target_link_libraries(${target} PRIVATE cuda_headers)
    target_link_options(${target} PRIVATE LINKER:-z,nodelete)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${major}
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/standin/${directory})
endfunction()

# Only the tests that want one of cuDNN's install it. That of release 0 aborts, and 1 hangs.
foreach(release 0 1 12 13)
    add_standin_part(standin_graph_${release} cudnn/graph.c CUDA_RELEASE=${release}
        cudnn_graph 9 graph-${release})
endforeach()
foreach(release 12 13)
    add_standin_part(standin_engines_${release} cudnn/graph.c CUDA_RELEASE=${release}
        cudnn_engines_precompiled 9 graph-${release})
endforeach()
add_standin_part(standin_lt cublas/lt.c MINOR_RELEASE=9 cublasLt 12 .)
add_standin_part(standin_other_lt cublas/lt.c MINOR_RELEASE=4 cublasLt 12 other-lt)
target_link_libraries(standin_cublas PRIVATE standin_lt)
# As in NVIDIA's own, LD_LIBRARY_PATH comes before the library's directory.
target_link_options(standin_cublas PRIVATE LINKER:--enable-new-dtags)
target_link_options(standin_cudnn PRIVATE LINKER:--enable-new-dtags)

set_target_properties(standin_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(standin_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 12)
set_target_properties(standin_cudnn PROPERTIES OUTPUT_NAME cudnn SOVERSION 9)
set_target_properties(standin_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

# For tests that load the libraries at run time: add_dependencies(their_test standin).
add_custom_target(standin)
add_dependencies(standin standin_cuda standin_cublas standin_cudnn standin_nvml)

# End-to-end tests spend their time here, on ranges that were checked when the work was queued.
set_source_files_properties(core/arithmetic.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")

add_executable(test_standin
    test/fixture.c test/main.c test/rig.c test/test_cublas.c test/test_driver.c test/test_faults.c
    test/test_graphs.c test/test_ordering.c test/test_persistent.c test/test_rnn_numbers.c
    test/test_rnn_rules.c test/test_setups.c test/test_virtual.c)
target_include_directories(test_standin PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_standin PRIVATE _GNU_SOURCE)
target_link_libraries(test_standin PRIVATE standin_cuda standin_cublas standin_cudnn standin_nvml
    cuda_headers recurd_warnings PkgConfig::CMOCKA Threads::Threads m)

# Ahead of any real driver that the caller's own LD_LIBRARY_PATH names.
set(standin_path LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/standin)
add_test(NAME standin COMMAND test_standin)
set_tests_properties(standin PROPERTIES ENVIRONMENT "${standin_path};RECURD_STANDIN_REAL_CUDNN=")

find_file(STANDIN_REAL_CUDNN libcudnn.so.9
    PATHS ENV CUDNN_PATH ENV CUDA_PATH /usr/local/cuda /usr
    PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE}
    DOC "The real cuDNN 9, which the stand-in can ask to check descriptors")
if(STANDIN_REAL_CUDNN)
    add_test(NAME standin_real_cudnn COMMAND test_standin)
    set_tests_properties(standin_real_cudnn PROPERTIES
        ENVIRONMENT "${standin_path};RECURD_STANDIN_REAL_CUDNN=${STANDIN_REAL_CUDNN}")
endif()
