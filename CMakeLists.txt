# colcon runs this directly, and pip runs it through setup.py.
cmake_minimum_required(VERSION 3.20)
project(ferro_learn_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(action_msgs REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES action_msgs builtin_interfaces geometry_msgs std_msgs)

# The message generator installs the Python package and its top __init__.py, and a second
# ament_python_install_package() would clash with it. So our subpackages are added to that one.
set(package_folder "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}")
file(GLOB subpackages RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS
  ${PROJECT_NAME}/*/__init__.py)
list(TRANSFORM subpackages REPLACE "/__init__.py$" "")
# Left by an editable pip install.
list(REMOVE_ITEM subpackages ${PROJECT_NAME}/action ${PROJECT_NAME}/msg)
install(DIRECTORY ${subpackages} DESTINATION "${package_folder}" PATTERN "*.pyc" EXCLUDE)
install(FILES ${PROJECT_NAME}/py.typed DESTINATION "${package_folder}")

# Each module of nodes/ that can be run gets an executable, for `ros2 run` and the launch files.
file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_NAME}/nodes/*.py)
foreach(module IN LISTS modules)
  file(STRINGS "${module}" runnable REGEX "^if __name__ == ")
  if(runnable)
    get_filename_component(node "${module}" NAME_WE)
    configure_file(cmake/node.in "executables/${node}" @ONLY)
    install(PROGRAMS "${PROJECT_BINARY_DIR}/executables/${node}" DESTINATION lib/${PROJECT_NAME})
  endif()
endforeach()

install(PROGRAMS cmake/ferro-learn DESTINATION bin)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN "*.pyc" EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
