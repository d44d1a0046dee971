# Compiles the .cu files as C++ against the emulator: as a module for the Python tests, and as a
# program under each sanitizer.
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)

function(add_emulated_gpu suffix)
  add_library(emulator${suffix} STATIC emulator/driver.cpp emulator/memory.cpp emulator/mma.cpp emulator/threads.cpp)
  target_include_directories(emulator${suffix} PUBLIC emulator)
  target_compile_options(emulator${suffix} PRIVATE -fcf-protection=none -U_FORTIFY_SOURCE)
  add_library(gpu${suffix} STATIC ${cuda_sources})
  target_compile_options(gpu${suffix} PRIVATE -Wno-unknown-pragmas)
  target_link_libraries(gpu${suffix} PUBLIC core${suffix} emulator${suffix})
endfunction()

function(add_sanitized suffix)
  add_host_libraries(${suffix} -O1 -g1 ${ARGN})
  add_emulated_gpu(${suffix})
  add_executable(exercise${suffix} exercise.cpp)
  target_link_libraries(exercise${suffix} PRIVATE cpu${suffix} gpu${suffix})
endfunction()

add_emulated_gpu("")
pybind11_add_module(_cuda NO_EXTRAS ${PROJECT_SOURCE_DIR}/csrc/bindings/cuda.cpp)
target_link_libraries(_cuda PRIVATE convert gpu)

add_sanitized(_thread -fsanitize=thread)
target_compile_definitions(emulator_thread PRIVATE CUSVM_TSAN)
add_sanitized(_address -fsanitize=address,undefined -fno-sanitize-recover=all)
# This baseline uses AVX-512's vector width and register count, so that any processor can test them.
target_compile_definitions(baseline_address PRIVATE CUSVM_WIDEST_VECTORS)
