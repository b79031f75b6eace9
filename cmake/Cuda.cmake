# Defines the target cuda_headers and the rule for RECURD_FATBIN, if nvcc and the headers of CUDA,
# cuBLAS and cuDNN are found. No NVIDIA library is linked: the back end loads them at run time.

if(NOT RECURD_CUDA)
  return()
endif()

set(cuda_roots $ENV{CUDA_HOME} /usr/local/cuda)
set(cuda_suffixes include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
find_program(NVCC nvcc PATHS ${cuda_roots} PATH_SUFFIXES bin)
find_path(CUDA_INCLUDE_DIR cuda.h PATHS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes})
find_path(CUBLAS_INCLUDE_DIR cublas_v2.h PATHS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes})
find_path(CUDNN_INCLUDE_DIR cudnn_adv.h PATHS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes})
foreach(part NVCC CUDA_INCLUDE_DIR CUBLAS_INCLUDE_DIR CUDNN_INCLUDE_DIR)
  if(NOT ${part} AND RECURD_CUDA STREQUAL "AUTO")
    message(STATUS "Building without the CUDA back end: ${part} was not found")
    return()
  elseif(NOT ${part})
    message(FATAL_ERROR "RECURD_CUDA is on, but ${part} was not found; set it with -D${part}=")
  endif()
endforeach()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE
  ${CUDA_INCLUDE_DIR} ${CUBLAS_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})

# Machine code for each generation that this nvcc knows, and PTX for cards newer than all of them.
execute_process(COMMAND ${NVCC} --list-gpu-code OUTPUT_VARIABLE known_cards
                COMMAND_ERROR_IS_FATAL ANY)
foreach(card 50 60 70 75 80 90 100 120)
  if(known_cards MATCHES "sm_${card}\n")
    list(APPEND nvcc_flags -gencode arch=compute_${card},code=sm_${card})
  endif()
endforeach()
list(APPEND nvcc_flags -gencode arch=compute_80,code=compute_80)
set(RECURD_NVCC_HOST_COMPILER "" CACHE FILEPATH "The C++ compiler that nvcc preprocesses with")
if(RECURD_NVCC_HOST_COMPILER)
  list(APPEND nvcc_flags -ccbin ${RECURD_NVCC_HOST_COMPILER})
endif()

set(RECURD_FATBIN ${PROJECT_BINARY_DIR}/kernels.fatbin)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/engine/backend/kernels/*)
# Drivers before 550 cannot read the newer compression.
add_custom_command(OUTPUT ${RECURD_FATBIN}
  COMMAND ${NVCC} --fatbin --no-compress -Wno-deprecated-gpu-targets -Werror all-warnings
          ${nvcc_flags} -I ${PROJECT_SOURCE_DIR}/src -o ${RECURD_FATBIN}
          ${PROJECT_SOURCE_DIR}/src/engine/backend/kernels/kernels.cu
  DEPENDS ${kernel_sources} VERBATIM)
add_custom_target(fatbin DEPENDS ${RECURD_FATBIN})
