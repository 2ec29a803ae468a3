cmake_minimum_required(VERSION 3.20)
project(event_camera_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

# The ROS wheels name include folders of the machine that built them, which CMake refuses.
foreach(package std_msgs builtin_interfaces)
  set(target ${package}::${package}__rosidl_generator_py)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
  endif()
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME} msg/EventPacket.msg DEPENDENCIES std_msgs)
ament_export_dependencies(rosidl_default_runtime)
ament_package()
