# Defines cushare::cushare. Only a static build installs the first file.
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake" OPTIONAL)
include("${CMAKE_CURRENT_LIST_DIR}/cushareTargets.cmake")
