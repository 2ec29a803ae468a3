# The shipped `fine`: the network of `fast`, wider and deeper, for GPUs and replay.
architecture: realtime
options:
  motion_widths: [48, 64, 80]
  motion_depth: 2
  upscaler_width: 64
  upscaler_blocks: 6
  interpolate: {half: 64, quarter: 96, half_depth: 5, quarter_depth: 2, eighth_depth: 4,
                context_depth: 2, motion_rounds: 2, rewarps: 2, polish_blocks: 2}
  predict: {half: 48, quarter: 64, half_depth: 4, quarter_depth: 2, eighth_depth: 2,
            context_depth: 1, motion_rounds: 1, rewarps: 1}
stages:
  - {objective: upscaler, steps: 8064, batch: 8, crop: 64, optimizer: muon, learning_rate: 1.2e-3,
     weight_decay: 0.1, warmup: 100, betas: [0.9, 0.99], pool: 96, reuse: 28, cuda_graph: true}
  - {steps: 1920, batch: 8, crop: 64, instants: 2, optimizer: muon, learning_rate: 7.0e-4,
     weight_decay: 0.1, warmup: 50, betas: [0.9, 0.99], pool: 64, reuse: 6, cuda_graph: true}
