# What `fast` and `fine` inherit from. It is `fast` with a wider renderer, and is not shipped.
architecture: realtime
options:
  motion_widths: [32, 48, 64]
  motion_depth: 2
  upscaler_width: 32
  upscaler_blocks: 3
  interpolate: {half: 32, quarter: 48, half_depth: 3, quarter_depth: 2, eighth_depth: 2,
                context_depth: 2, motion_rounds: 2}
  predict: {half: 16, quarter: 32, half_depth: 2, quarter_depth: 2, eighth_depth: 0,
            context_depth: 1, motion_rounds: 1}
stages:
  - {steps: 9216, batch: 8, crop: 64, instants: 2, optimizer: muon, learning_rate: 1.2e-3,
     weight_decay: 0.1, warmup: 100, betas: [0.9, 0.99], pool: 64, reuse: 6, cuda_graph: true}
