cmake_minimum_required(VERSION 3.24)
project(pcssl LANGUAGES CXX)

set(PCSSL_MODULES "baseline" CACHE STRING 
    "Any of baseline, avx2, avx512 and cuda; for tests, wide and emulated")
option(PCSSL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

include_directories(csrc)
# GCC 12 takes its own AVX-512 intrinsics for uninitialised reads.
add_compile_options(
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wall;-Wno-psabi;-Wno-maybe-uninitialized;-Wno-uninitialized>")
if(PCSSL_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# A module knows which sources it was built from, so that the tests can refuse a stale one.
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     csrc/*.h csrc/*.cpp csrc/*.cuh csrc/*.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
set(digests "")
foreach(source IN ITEMS CMakeLists.txt ${sources})
  file(SHA256 ${PROJECT_SOURCE_DIR}/${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
set_source_files_properties(csrc/module/digest.cpp PROPERTIES
                            COMPILE_DEFINITIONS PCSSL_SOURCE_DIGEST="${digest}")

add_library(bindings OBJECT csrc/module/operators.cpp csrc/module/digest.cpp)
add_library(cpu_bindings OBJECT csrc/module/cpu.cpp)
target_link_libraries(bindings PUBLIC pybind11::module)
target_link_libraries(cpu_bindings PUBLIC pybind11::module)

file(GLOB cpu_kernels CONFIGURE_DEPENDS csrc/*/*_cpu.cpp)
# These must keep the same points on every back end, which a fused multiply-add could change.
set_source_files_properties(csrc/views/views_cpu.cpp csrc/farthest_points/farthest_points_cpu.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# One module per instruction set. In a single one, the linker could hand the baseline kernels an
# inline function that was compiled for AVX-512.
function(add_cpu_module name lanes)
  if(NOT name IN_LIST PCSSL_MODULES)
    return()
  endif()
  add_library(${name}_kernels OBJECT ${cpu_kernels})
  target_compile_definitions(${name}_kernels PRIVATE PCSSL_LANES=${lanes})
  target_compile_options(${name}_kernels PRIVATE
                         -ffp-contract=fast -fno-math-errno -fno-trapping-math ${ARGN})
  target_link_libraries(${name}_kernels PUBLIC OpenMP::OpenMP_CXX)
  pybind11_add_module(_pcssl_${name} NO_EXTRAS csrc/module/cpu_entry.cpp)
  target_compile_definitions(_pcssl_${name} PRIVATE PCSSL_MODULE=_pcssl_${name})
  target_link_libraries(_pcssl_${name} PRIVATE bindings cpu_bindings ${name}_kernels)
endfunction()

add_cpu_module(baseline 4)
add_cpu_module(avx2 8 -mavx2 -mfma)
# The bfloat16 instructions come only from intrinsics, behind a check of the processor.
add_cpu_module(avx512 16 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16
               -mprefer-vector-width=512)
# For tests: AVX-512's vector width on any processor.
add_cpu_module(wide 16)

file(GLOB cuda_kernels CONFIGURE_DEPENDS csrc/*/*_cuda.cu csrc/module/cuda.cpp)
if("emulated" IN_LIST PCSSL_MODULES)
  add_subdirectory(tests/emulator)
endif()

if("cuda" IN_LIST PCSSL_MODULES)
  # setup.py gives CMAKE_CUDA_ARCHITECTURES.
  enable_language(CUDA)
  pybind11_add_module(_pcssl_cuda NO_EXTRAS csrc/module/cuda_entry.cpp ${cuda_kernels})
  set_target_properties(_pcssl_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  set_source_files_properties(csrc/views/views_cuda.cu PROPERTIES COMPILE_OPTIONS -fmad=false)
  target_compile_options(_pcssl_cuda PRIVATE
                         "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills;-Xfatbin=-compress-all>")
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set_source_files_properties(csrc/module/cuda_entry.cpp PROPERTIES COMPILE_DEFINITIONS
    "PCSSL_CUDA_ARCHITECTURES=\"${architectures}\";PCSSL_CUDA_TOOLKIT=\"${CMAKE_CUDA_COMPILER_VERSION}\"")
  target_link_libraries(_pcssl_cuda PRIVATE bindings)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Keeps the static runtime's symbols from meeting those of torch's runtime.
    target_link_options(_pcssl_cuda PRIVATE "LINKER:--exclude-libs,ALL")
  endif()
endif()
