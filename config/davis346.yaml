# An iniVation DAVIS346 under libcaer_driver. docs/cameras.md has the details.
#   ros2 launch evsr_ros pipeline.launch.py config:=davis346.yaml
# Frames and events come from the same pixels on the same clock, so there is nothing to calibrate.
/**:
  ros__parameters:
    clock: shared
    scale: 2.0  # 346x260 to 692x520
    factor: 8
    hot_pixel_filter: true
