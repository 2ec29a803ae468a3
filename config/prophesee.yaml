# A Prophesee sensor under metavision_driver, beside a frame camera. docs/cameras.md has the details.
# Copy this file, and calibrate into the same folder:
#   evsr calibrate RECORDING rig.yaml
#   ros2 launch evsr_ros pipeline.launch.py config:=prophesee.yaml \
#       image_topic:=/camera/image_raw camera_info_topic:=/camera/camera_info
/**:
  ros__parameters:
    calibration: rig.yaml  # Beside this file, or a full path.
    clock: estimated  # trigger, if the camera's exposure signal is wired to the sensor
    trigger_channel: -1  # Any.
    trigger_level: 1  # 0 if the signal falls when an exposure starts
    scale: 1.0  # Frame cameras are large already, and the cost grows with the output's pixels.
    factor: 8
