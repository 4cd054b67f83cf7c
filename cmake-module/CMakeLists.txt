# For FetchContent with SOURCE_SUBDIR cmake-module: it makes `include(CudaSanitize)` work, and includes it already.
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
set(CMAKE_MODULE_PATH "${CMAKE_MODULE_PATH}" PARENT_SCOPE)
include(CudaSanitize)
