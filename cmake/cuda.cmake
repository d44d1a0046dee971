# Builds the module _cuda. It links the CUDA runtime statically, so it imports on a host with no driver.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  if(NOT CUSVM_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "The CUDA module needs Linux. On Windows, use WSL.")
  endif()
  return()
endif()

if(CUSVM_CUDA STREQUAL FETCH)
  # pyproject.toml has added NVIDIA's packages to the build's environment. Their nvcc looks for its
  # libraries in lib64, but they are installed in lib.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13 as cuda; print(cuda.__path__[0], end='')"
                  OUTPUT_VARIABLE toolkit COMMAND_ERROR_IS_FATAL ANY)
  set(CMAKE_CUDA_COMPILER ${toolkit}/bin/nvcc)
  set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} -L\"${toolkit}/lib\"")
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER AND CUSVM_CUDA STREQUAL AUTO)
  message(STATUS "No working nvcc was found: building for the CPU only")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(choose_architectures TRUE)
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12 AND CUSVM_CUDA STREQUAL AUTO)
  message(WARNING "CUDA 12 or later is needed: building for the CPU only")
  return()
endif()

if(choose_architectures)
  # Code for a major version also runs on its later minor ones. The newest also embeds PTX, which the
  # driver compiles for future GPUs.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 100-real 120)
  endif()
endif()

add_library(gpu STATIC ${cuda_sources})
set_target_properties(gpu PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
target_compile_options(gpu PRIVATE -lineinfo --threads=0)
target_link_libraries(gpu PUBLIC core ${CMAKE_DL_LIBS})

pybind11_add_module(_cuda NO_EXTRAS csrc/bindings/cuda.cpp)
target_link_libraries(_cuda PRIVATE convert gpu)
install(TARGETS _cuda DESTINATION cusvm_plates)
