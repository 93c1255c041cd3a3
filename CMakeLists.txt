# colcon runs this directly, and pip runs it through setup.py.
cmake_minimum_required(VERSION 3.20)
project(ferro_learn_ros)
include(cmake/ros_wheels.cmake)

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
file(GLOB top_files CONFIGURE_DEPENDS ${PROJECT_NAME}/[a-z]*.py ${PROJECT_NAME}/py.typed)
install(FILES ${top_files} DESTINATION "${package_folder}")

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

# `colcon test` runs the tests of what runs on a robot, against the installed package.
if(BUILD_TESTING)
  file(GLOB tests CONFIGURE_DEPENDS
    test/test_bags.py test/test_driving.py test/test_launch.py test/test_replay.py
    test/test_robot_file.py test/test_ros_*.py test/test_safety.py test/test_solver.py)
  foreach(test IN LISTS tests)
    get_filename_component(name "${test}" NAME_WE)
    set(result "${AMENT_TEST_RESULTS_DIR}/${PROJECT_NAME}/${name}.xunit.xml")
    # pytest ends with 5 when it has skipped the whole file.
    ament_add_test(${name} RESULT_FILE "${result}" SKIP_RETURN_CODE 5 TIMEOUT 900
      COMMAND python3 -m pytest "${test}" "--junit-xml=${result}" -p no:cacheprovider)
  endforeach()
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
