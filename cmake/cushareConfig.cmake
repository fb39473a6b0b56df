# Defines cushare::cushare and cushare_ship_tools(). Only a static build installs the first file.
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake" OPTIONAL)
include("${CMAKE_CURRENT_LIST_DIR}/cushareTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/cushareTools.cmake")
