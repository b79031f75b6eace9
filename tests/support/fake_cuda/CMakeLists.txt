# Fakes of NVIDIA's libraries. See README.md. Nothing here is installed.
find_package(Threads REQUIRED)
add_compile_definitions(NVML_NO_UNVERSIONED_FUNC_DEFS)

function(add_fake_cuda_library target)
    add_library(${target} SHARED ${ARGN})
    target_include_directories(${target}
        PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    target_link_libraries(${target} PRIVATE cuda_headers recurd_warnings Threads::Threads m)
    # nodelete: counts and sticky errors belong to the process, and outlast a dlclose.
    target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
    set_target_properties(${target} PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/fake-cuda
        BUILD_RPATH $ORIGIN
        BUILD_RPATH_USE_ORIGIN ON
        C_VISIBILITY_PRESET default)
    if(NOT target STREQUAL fake_cuda_core)
        target_link_libraries(${target} PRIVATE fake_cuda_core)
    endif()
endfunction()

add_fake_cuda_library(fake_cuda_core
    core/arithmetic.c core/calls.c core/capture.c core/gpus.c core/memory.c core/objects.c
    core/queue.c core/settings.c core/stall.c core/trace.c)
add_fake_cuda_library(fake_cuda_driver
    driver/allocation.c driver/copies.c driver/device.c driver/graphs.c driver/host_kernels.c
    driver/inspect.c driver/modules.c driver/streams.c driver/virtual.c)
add_fake_cuda_library(fake_cuda_cublas cublas/cublas.c)
add_fake_cuda_library(fake_cuda_cudnn
    cudnn/cells.c cudnn/convolution.c cudnn/convolution_descriptors.c cudnn/descriptors.c
    cudnn/library.c cudnn/passes.c cudnn/real.c cudnn/rnn.c cudnn/spaces.c)
add_fake_cuda_library(fake_cuda_nvml nvml/nvml.c)
target_link_libraries(fake_cuda_cudnn PRIVATE ${CMAKE_DL_LIBS})

# add_fake_cuda_part(TARGET SOURCE DEFINITION NAME MAJOR DIRECTORY): one release of a sub-library.
function(add_fake_cuda_part target source definition name major directory)
    add_library(${target} SHARED ${source})
    target_compile_definitions(${target} PRIVATE ${definition})
    target_link_libraries(${target} PRIVATE cuda_headers)
    target_link_options(${target} PRIVATE LINKER:-z,nodelete)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${major}
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/fake-cuda/${directory})
endfunction()

# Only the tests that want one of cuDNN's install it. That of release 0 aborts, and 1 hangs.
foreach(release 0 1 12 13)
    add_fake_cuda_part(fake_cuda_graph_${release} cudnn/graph.c CUDA_RELEASE=${release}
        cudnn_graph 9 graph-${release})
endforeach()
foreach(release 12 13)
    add_fake_cuda_part(fake_cuda_engines_${release} cudnn/graph.c CUDA_RELEASE=${release}
        cudnn_engines_precompiled 9 graph-${release})
endforeach()
add_fake_cuda_part(fake_cuda_lt cublas/lt.c MINOR_RELEASE=9 cublasLt 12 .)
add_fake_cuda_part(fake_cuda_other_lt cublas/lt.c MINOR_RELEASE=4 cublasLt 12 other-lt)
target_link_libraries(fake_cuda_cublas PRIVATE fake_cuda_lt)
# As in NVIDIA's own, LD_LIBRARY_PATH comes before the library's directory.
target_link_options(fake_cuda_cublas PRIVATE LINKER:--enable-new-dtags)
target_link_options(fake_cuda_cudnn PRIVATE LINKER:--enable-new-dtags)

set_target_properties(fake_cuda_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(fake_cuda_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 12)
set_target_properties(fake_cuda_cudnn PROPERTIES OUTPUT_NAME cudnn SOVERSION 9)
set_target_properties(fake_cuda_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

# For tests that load the libraries at run time: add_dependencies(their_test fake_cuda).
add_custom_target(fake_cuda)
add_dependencies(fake_cuda fake_cuda_driver fake_cuda_cublas fake_cuda_cudnn fake_cuda_nvml)

# End-to-end tests spend their time here, on ranges that were checked when the work was queued.
set_source_files_properties(core/arithmetic.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")

add_executable(test_fake_cuda
    test/fixture.c test/main.c test/rig.c test/test_cublas.c test/test_driver.c test/test_faults.c
    test/test_graphs.c test/test_ordering.c test/test_rnn_numbers.c
    test/test_rnn_rules.c test/test_setups.c test/test_virtual.c)
target_include_directories(test_fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_fake_cuda PRIVATE _GNU_SOURCE)
target_link_libraries(test_fake_cuda PRIVATE fake_cuda_driver fake_cuda_cublas fake_cuda_cudnn fake_cuda_nvml
    cuda_headers recurd_warnings PkgConfig::CMOCKA Threads::Threads m)

# Ahead of any real driver that the caller's own LD_LIBRARY_PATH names.
set(fake_cuda_path LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/fake-cuda)
add_test(NAME fake_cuda COMMAND test_fake_cuda)
set_tests_properties(fake_cuda PROPERTIES ENVIRONMENT "${fake_cuda_path};RECURD_FAKE_CUDA_REAL_CUDNN=")

find_file(FAKE_CUDA_REAL_CUDNN libcudnn.so.9
    PATHS ENV CUDNN_PATH ENV CUDA_PATH /usr/local/cuda /usr
    PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE}
    DOC "The real cuDNN 9, which the fake CUDA can ask to check descriptors")
if(FAKE_CUDA_REAL_CUDNN)
    add_test(NAME fake_cuda_real_cudnn COMMAND test_fake_cuda)
    set_tests_properties(fake_cuda_real_cudnn PROPERTIES
        ENVIRONMENT "${fake_cuda_path};RECURD_FAKE_CUDA_REAL_CUDNN=${FAKE_CUDA_REAL_CUDNN}")
endif()
