# Debian 12's 3.25.1 cannot select C++20 for nvcc. pip fetches a newer CMake if necessary.
cmake_minimum_required(VERSION 3.26)
project(cusvm_plates LANGUAGES CXX)

set(CUSVM_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, AUTO for when nvcc is found, or FETCH")
option(CUSVM_TESTS "Build the emulated CUDA module and the native checks, not the package" OFF)
option(CUSVM_EXERCISE "Also build the native checks of the CPU, which run on any platform" OFF)

if(MSVC)
  message(FATAL_ERROR "The hot loops need the vector types of GCC or Clang, which Visual C++ lacks. "
                      "Build with MSYS2's Clang, as docs/platforms.md shows.")
elseif(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(FATAL_ERROR "On Windows, GCC misaligns AVX vectors on the stack. "
                      "Build with MSYS2's Clang, as docs/platforms.md shows.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(NOT PYBIND11_USE_CROSSCOMPILING)
  set(interpreter Interpreter)
endif()
find_package(Python 3.12 REQUIRED COMPONENTS ${interpreter} Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc)
# -fopenmp-simd honours `omp simd` and links no OpenMP runtime.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-fopenmp-simd;-fno-math-errno;-fno-trapping-math>")
# Only the hot loops may use fused multiply-adds. On Arm the compiler would fuse everywhere, which breaks CompensatedSum.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>")
if(MINGW)
  add_link_options(-static-libstdc++ -static-libgcc)  # Python does not look for DLLs on PATH
endif()

file(GLOB core_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/vision/windows.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/vision/cpu.cpp csrc/vision/cpu_scan.cpp)
file(GLOB linear_sources CONFIGURE_DEPENDS csrc/linear/*.cpp)
list(FILTER linear_sources EXCLUDE REGEX "/loops\\.cpp$")
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu csrc/vision/*.cu)

# Adds the libraries core<suffix> and cpu<suffix>, compiled and linked with the flags in ARGN.
function(add_host_libraries suffix)
  add_library(core${suffix} STATIC ${core_sources})
  target_link_libraries(core${suffix} PUBLIC Threads::Threads)
  target_compile_options(core${suffix} PUBLIC ${ARGN})
  target_link_options(core${suffix} PUBLIC ${ARGN})
  add_library(cpu${suffix} STATIC ${cpu_sources})
  target_link_libraries(cpu${suffix} PUBLIC core${suffix})

  set(instruction_sets baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND instruction_sets avx2 avx512 avx512vnni)
  endif()
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512vl -mavx512bw -mprefer-vector-width=512)
  set(avx512vnni_flags ${avx512_flags} -mavx512vnni)
  foreach(isa IN LISTS instruction_sets)
    add_library(${isa}${suffix} OBJECT ${PROJECT_SOURCE_DIR}/csrc/cpu/simd/instruction_set.cpp)
    target_sources(${isa}${suffix} PRIVATE ${PROJECT_SOURCE_DIR}/csrc/vision/cpu_loops.cpp)
    target_sources(${isa}${suffix} PRIVATE ${PROJECT_SOURCE_DIR}/csrc/linear/loops.cpp)
    target_compile_definitions(${isa}${suffix} PRIVATE CUSVM_ISA=${isa} CUSVM_VISION_OPS=${isa}_vision)
    target_compile_options(${isa}${suffix} PRIVATE ${${isa}_flags} -ffp-contract=fast)
    # AVX-512 compiles slowly under a sanitizer, and the baseline can check its shapes instead.
    if(suffix AND isa MATCHES avx512)
      target_compile_options(${isa}${suffix} PRIVATE -O1)
    else()
      target_compile_options(${isa}${suffix} PRIVATE ${ARGN})
    endif()
    target_sources(cpu${suffix} PRIVATE $<TARGET_OBJECTS:${isa}${suffix}>)
  endforeach()
endfunction()

add_host_libraries("")
add_library(convert STATIC csrc/bindings/convert.cpp)
target_link_libraries(convert PUBLIC core pybind11::module)

if(CUSVM_TESTS)
  add_subdirectory(tests/native)
  return()
endif()

pybind11_add_module(_cpu NO_EXTRAS csrc/bindings/cpu.cpp csrc/bindings/formats.cpp csrc/formats/libsvm_text.cpp)
target_sources(_cpu PRIVATE csrc/bindings/linear.cpp ${linear_sources})
target_link_libraries(_cpu PRIVATE convert cpu)
install(TARGETS _cpu DESTINATION cusvm_plates)

if(CUSVM_EXERCISE)
  add_executable(exercise tests/native/exercise.cpp)
  target_compile_definitions(exercise PRIVATE CUSVM_CPU_ONLY)
  target_link_libraries(exercise PRIVATE cpu)
endif()

if(CUSVM_CUDA)
  include(cmake/cuda.cmake)
endif()
