# The default of every setting; docs/node.md explains them. Copy this file, change it, and run
#   ros2 launch evsr_ros pipeline.launch.py config:=my.yaml
/**:
  ros__parameters:
    mode: interpolate
    scale: 2.0
    factor: 8
    rate: 0.0  # 0 follows factor
    model: fast
    device: auto
    clock: auto
    threads: 0  # 0 takes every core
    calibration: ""
    image_bits: 0  # 0 finds it out
    trigger_channel: -1
    trigger_level: 1
    hot_pixel_filter: true
    event_timeout_s: 0.05
    image_timeout_s: 0.5
    max_delay_s: 0.1
    buffer_s: 5.0
